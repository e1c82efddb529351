"""Label Studio's tasks, each with its image's labels, and the labelling config for them."""

import html
import json
import os
import re
from functools import cached_property
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from ...outputs.brushes import brush_rle
from ...outputs.polygons import single_polygon
from ..store import SUMMARY, digest, file_digest
from .data_set import Annotation, DataSet, label_color, label_names

_CONFIG = "label_studio/config.xml"
# By the name that we give to each drawing tool, its tag in the config.
_TOOLS = {"mask": "BrushLabels", "polygon": "PolygonLabels", "box": "RectangleLabels"}
_MOST_UPLOAD_BYTES = 250 * 2**20
# A region's id is a digest of all of its image's labels, and its number.
_FIRST_REGION = re.compile(rb'"result":\[\{"id":"(\w+)-0"')


class LabelStudioExport(DataSet):
    """An accepted image has an annotation, so it counts as done. Any other has a prediction."""

    NAME, IMAGES, INDEX = "label_studio", "label_studio/images", "label_studio/tasks.json"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._names = label_names(self._setup)
        self._tools: set[str] = set()
        # With the output folder's name in the address, one server can show several such folders.
        self._folder = os.path.basename(os.path.abspath(self._store.folder))

    def finish(self) -> list[str]:
        self._end_items("]")
        view = ElementTree.Element("View")
        ElementTree.SubElement(view, "Image", name="image", value="$image", zoomControl="true")
        tools = self._tools or {"box", "polygon" if self.selection.polygons else "mask"}
        for tool in sorted(tools):
            control = ElementTree.SubElement(view, _TOOLS[tool], name=tool, toName="image")
            for index, name in enumerate(self._names.values()):
                label = ElementTree.SubElement(control, "Label", value=name)
                label.set("background", label_color(index))
                if "$" in name:
                    # The label's button would take what follows for a field of the task.
                    label.set("html", html.escape(name).replace("$", "&#36;"))
        ElementTree.indent(view)
        self._write(_CONFIG, f"{ElementTree.tostring(view, encoding='unicode')}\n".encode())
        size = self._store.scratch_file(SUMMARY, self.INDEX).stat().st_size
        if size < _MOST_UPLOAD_BYTES:
            return []
        return [
            f"{self.INDEX} is over Label Studio's limit for an upload. Start Label Studio with "
            f"DATA_UPLOAD_MAX_MEMORY_SIZE={2 * size}."
        ]

    def _other_files(self) -> list[str]:
        return [_CONFIG]

    def _add_labels(self, name: str, image: dict[str, Any], annotations: list[Annotation]) -> None:
        regions = self._regions(annotations, image)
        self._tools.update(region["from_name"] for region in regions)
        address = quote(os.fsencode(f"{self._folder}/{self._copy(name)}"))
        # A database takes no name that is not valid Unicode.
        readable = name.encode(errors="replace").decode()
        task: dict[str, Any] = {
            "data": {"image": f"/data/local-files/?d={address}", "file_name": readable}
        }
        if image.get("accepted"):
            task["annotations"] = [{"result": regions}]
        else:
            task["predictions"] = [{"model_version": "ev_detectron", "result": regions}]
            if regions:
                # Sorted by it, the images with the least sure labels come first.
                task["predictions"][0]["score"] = min(region["score"] for region in regions)
        self._write_items([task])

    def _regions(
        self, annotations: list[Annotation], image: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """They come from the last export if it has them, as a large photo's masks take long."""
        key = digest([annotations, image["width"], image["height"], self._names])[:16]
        if key not in self._earlier_offsets:
            return [
                {"id": f"{key}-{number}", **self._region(found, image)}
                for number, found in enumerate(annotations)
            ]
        with (self._store.folder / self.INDEX).open("rb") as file:
            file.seek(self._earlier_offsets[key])
            task = json.loads(file.readline().rstrip(b",\n"))
        return (task.get("annotations") or task["predictions"])[0]["result"]

    @cached_property
    def _earlier_offsets(self) -> dict[str, int]:
        """By the digest of its labels, where each task's line starts in the last export."""
        path, offsets = self._store.folder / self.INDEX, {}
        if path.is_file() and file_digest(path) == self._ours.get(self.INDEX):
            with path.open("rb") as file:
                for line in file:
                    if match := _FIRST_REGION.search(line):
                        offsets[match[1].decode()] = file.tell() - len(line)
        return offsets

    def _region(self, annotation: Annotation, image: dict[str, Any]) -> dict[str, Any]:
        """One object. Points are in percent of the image's width and height."""
        size, mask = (image["width"], image["height"]), annotation.get("segmentation")

        def in_percent(points: np.ndarray) -> np.ndarray:
            return (100 * points / size).clip(0, 100).round(4)

        value: dict[str, Any]
        if isinstance(mask, dict):
            tool, value = "mask", {"format": "rle", "rle": brush_rle(mask)}
        elif mask:
            points = in_percent(single_polygon(mask)).tolist()
            tool, value = "polygon", {"points": points, "closed": True}
        else:
            corners = in_percent(np.reshape(annotation["bbox"], (2, 2)).cumsum(axis=0))
            (x, y), (width, height) = corners[0].tolist(), (corners[1] - corners[0]).tolist()
            tool, value = "box", {"x": x, "y": y, "width": width, "height": height, "rotation": 0}
        kind = _TOOLS[tool].lower()
        return {
            "type": kind,
            "from_name": tool,
            "to_name": "image",
            "original_width": size[0],
            "original_height": size[1],
            "image_rotation": 0,
            "score": round(annotation["score"], 4),
            "value": {**value, kind: [self._names[annotation["category_id"]]]},
        }
