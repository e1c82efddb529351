"""A YOLO data set that stands alone: copies of the photos, their labels, and a lasting split."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml

from ...outputs.polygons import single_polygon, with_polygons
from ..store import digest
from .data_set import Annotation, DataSet

_SIDES = ("train", "val")
_VAL_FRACTION = 0.2


class YoloExport(DataSet):
    """Each of `images` also has its "side", and a digest of its "labels"."""

    NAME, IMAGES, INDEX = "yolo", "yolo/images", "yolo/data.yaml"
    IS_FOR_EDITING = False

    def finish(self) -> list[str]:
        """Write the split and `data.yaml`. Returns notes for the user."""
        _split([self.images[name] for name in self._listed])
        notes = []
        for side in _SIDES:
            copies = [self._copy(n) for n in self._listed if self.images[n]["side"] == side]
            # Ultralytics takes a path that starts with ./ as relative to the list.
            lines = "".join(f"./{copy.removeprefix('yolo/')}\n" for copy in copies)
            self._write(f"yolo/{side}.txt", lines.encode())
            if not copies:
                notes.append(
                    f"yolo/{side}.txt is empty. Training needs two different photos or more."
                )
        # Without a "path", these are relative to the file itself.
        config: dict[str, Any] = {side: f"{side}.txt" for side in _SIDES}
        config["names"] = dict(enumerate(self._setup.class_names))
        self._write(self.INDEX, yaml.safe_dump(config).encode())
        # Ultralytics keeps its cache of the labels for as long as the files' sizes are the same.
        (self._store.folder / "yolo/labels.cache").unlink(missing_ok=True)
        return notes

    def _other_files(self) -> list[str]:
        return [*map(self._labels, self.images), *(f"yolo/{side}.txt" for side in _SIDES)]

    def _add_labels(self, name: str, image: dict[str, Any], annotations: list[Annotation]) -> None:
        entry, size = self.images[name], (image["width"], image["height"])
        labels_hash = digest([annotations, size, self._setup.category_ids])
        if entry.get("labels") != labels_hash or not self._keep(self._labels(name)):
            lines = [self._line(annotation, size) for annotation in with_polygons(annotations)]
            self._write(self._labels(name), "".join(lines).encode())
            entry["labels"] = labels_hash

    def _line(self, annotation: Annotation, size: tuple[int, int]) -> str:
        """A class index, and a polygon or a box's centre and size, in normalised coordinates."""
        if polygons := annotation.get("segmentation"):
            points = single_polygon(polygons)
        else:
            corner, sides = np.reshape(annotation["bbox"], (2, 2))
            points = np.stack([corner + sides / 2, sides])
        numbers = " ".join(f"{value:.6f}" for value in (points / size).clip(0, 1).ravel())
        return f"{self._setup.category_ids.index(annotation['category_id'])} {numbers}\n"

    def _labels(self, name: str) -> str:
        return f"yolo/labels/{self.images[name]['stem']}.txt"


def _split(images: Sequence[dict[str, str]]) -> None:
    """Give a "side" to each image that has none. Copies of one photo get the same."""
    sides = {image["photo"]: image["side"] for image in images if "side" in image}
    # The order of digests is as good as random.
    new = sorted({image["photo"] for image in images} - sides.keys())
    counts = Counter(sides.values())
    new_in_val = max(1, round(_VAL_FRACTION * (len(sides) + len(new)))) - counts["val"]
    if not counts["train"]:
        new_in_val = min(new_in_val, len(new) - 1)
    sides |= {photo: "val" if rank < new_in_val else "train" for rank, photo in enumerate(new)}
    for image in images:
        image.setdefault("side", sides[image["photo"]])
