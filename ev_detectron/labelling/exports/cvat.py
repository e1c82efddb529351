"""A COCO data set as CVAT wants it, and the list of labels for its task.

CVAT's own XML would lose its masks in a project's import. It would also put the labels of an
unknown file name on whichever image has the same number.
"""

import json
from pathlib import PurePosixPath
from typing import Any

from .data_set import Annotation, DataSet, label_color, label_names

_LABELS = "cvat/labels.json"
_LONGEST_LABEL = 64


class CvatExport(DataSet):
    """The layout is that of CVAT's own COCO export, so a zip of it imports as a project too."""

    NAME, IMAGES = "cvat", "cvat/images/default"
    INDEX = "cvat/annotations/instances_default.json"
    # An upload would change the name, and CVAT finds an image's labels by it.
    _UNSAFE = '"&\\'
    _OPENING = '{"annotations": ['

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._entries: list[dict[str, Any]] = []
        self._count = 0

    def finish(self) -> list[str]:
        names = list(label_names(self._setup, _LONGEST_LABEL).values())
        categories = [{"id": number, "name": name} for number, name in enumerate(names, start=1)]
        self._end_items(
            f'],\n"categories": {json.dumps(categories)},\n"images": {json.dumps(self._entries)}}}'
        )
        labels = [
            {"name": name, "color": label_color(index), "type": "any", "attributes": []}
            for index, name in enumerate(names)
        ]
        self._write(_LABELS, f"{json.dumps(labels, indent=2)}\n".encode())
        return []

    def _other_files(self) -> list[str]:
        return [_LABELS]

    def _add_labels(self, name: str, image: dict[str, Any], annotations: list[Annotation]) -> None:
        image_id = len(self._entries) + 1
        self._write_items(
            {
                "id": number,
                "image_id": image_id,
                # CVAT reads 0 as no label.
                "category_id": self._setup.category_ids.index(found["category_id"]) + 1,
                "segmentation": found.get("segmentation", []),
                **{key: found[key] for key in ("bbox", "area", "iscrowd", "score")},
            }
            for number, found in enumerate(annotations, start=self._count + 1)
        )
        self._count += len(annotations)
        file_name, size = PurePosixPath(self._copy(name)).name, ("width", "height")
        self._entries.append(
            {"id": image_id, "file_name": file_name, **{k: image[k] for k in size}}
        )
