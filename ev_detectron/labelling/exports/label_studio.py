"""Label Studio's tasks, each with its image's labels, and the labelling config for them."""

import os
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np

from ...outputs.brushes import brush_rle
from ...outputs.polygons import single_polygon
from ..store import digest
from .data_set import Annotation, DataSet, label_color, label_names

_CONFIG = "label_studio/config.xml"
# By the name that we give to each drawing tool, its tag in the config.
_TOOLS = {"mask": "BrushLabels", "polygon": "PolygonLabels", "box": "RectangleLabels"}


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
                ElementTree.SubElement(control, "Label", value=name, background=label_color(index))
        ElementTree.indent(view)
        self._write(_CONFIG, f"{ElementTree.tostring(view, encoding='unicode')}\n".encode())
        return []

    def _other_files(self) -> list[str]:
        return [_CONFIG]

    def _add_labels(self, name: str, image: dict[str, Any], annotations: list[Annotation]) -> None:
        regions = [
            {"id": digest([name, number])[:10], **self._region(found, image)}
            for number, found in enumerate(annotations)
        ]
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
        self._tools.add(tool)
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
