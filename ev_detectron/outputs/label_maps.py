"""One image's label map: as annotations, as a PNG, in words and as a picture."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import pycocotools.mask as mask_util
from PIL import Image

from ..modeling.stages.label_maps import labels_at
from .base import Change, Presenter, Result
from .coco_results import encode_mask
from .drawing import DrawnObject, draw_objects

_NOTABLE_SHARE = 0.002


def _palette() -> np.ndarray:
    """PASCAL VOC's 256 colours: an index's bits are dealt out to the channels, from the top."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return (bits << np.array([[7], [6], [5]])).sum(axis=1).astype(np.uint8)


class SemSegPresenter(Presenter):
    """A label map, from (classes, H, W) logits."""

    output = changes_output = "scores"
    map_names: Sequence[str] = ("sem_seg",)
    unchanged = "no class gained or lost a notable area"

    def export(
        self, output: dict[str, Any], image: dict[str, Any]
    ) -> tuple[list[Result], dict[str, Image.Image]]:
        """An annotation for each class but the background, scored by its mean probability."""
        labels = labels_at(output["sem_seg"], image["height"], image["width"]).cpu().numpy()
        foreground = self._foreground(labels)
        labels = labels.astype(self._dtype)
        probabilities, winners = output["sem_seg"].softmax(dim=0).max(dim=0)
        annotations = []
        for label in foreground:
            mask, scores = encode_mask(labels == label), probabilities[winners == label]
            annotations.append(
                {
                    "image_id": image["image_id"],
                    "category_id": label,
                    "bbox": mask_util.toBbox(mask).tolist(),
                    # A class can win only between the pixels that the model scored.
                    "score": scores.mean().item() if len(scores) else 0.0,
                    "segmentation": mask,
                }
            )
        return annotations, {"sem_seg": self.as_image(labels)}

    def labels_of(self, annotations: list[Result], height: int, width: int) -> np.ndarray:
        """The (height, width) class indices that `export` made these annotations from."""
        rest = min(self.classes.background, default=np.iinfo(self._dtype).max)
        labels = np.full((height, width), rest, self._dtype)
        for found in annotations:
            labels[mask_util.decode(found["segmentation"]) > 0] = found["category_id"]
        return labels

    @staticmethod
    def as_image(labels: np.ndarray) -> Image.Image:
        """Class indices as an image to save."""
        label_map = Image.fromarray(labels)
        if labels.dtype == np.uint8:
            label_map.putpalette(_palette().tobytes())
        return label_map

    @property
    def _dtype(self) -> Any:
        return np.uint16 if len(self.classes) > 256 else np.uint8

    def changes(self, before: dict[str, Any], after: dict[str, Any]) -> list[Change]:
        """One for each class whose share of the image changed, and each area that was renamed."""
        names, size = self.classes.names, len(self.classes)
        first, second = (
            output["sem_seg"].max(dim=0).indices.flatten() for output in (before, after)
        )
        pairs = (first * size + second).bincount(minlength=size * size)
        moved = pairs.view(size, size).cpu().numpy() / len(first)
        old, new = moved.sum(axis=1), moved.sum(axis=0)
        changes = []
        for label in np.argsort(-abs(new - old)).tolist():
            was, now = old[label], new[label]
            if abs(now - was) >= _NOTABLE_SHARE and label not in self.classes.background:
                verb = (
                    ("grew" if was else "added") if now > was else ("shrank" if now else "removed")
                )
                text = f"{verb} {names[label]}: {was:.1%} -> {now:.1%}"
                changes.append(Change(verb, [names[label]], text))
        # Most of a class went to one other.
        for source, target in np.argwhere((moved >= _NOTABLE_SHARE) & (2 * moved > old[:, None])):
            if source != target and not {source, target} & self.classes.background:
                text = f"relabelled {names[source]} as {names[target]}: {moved[source, target]:.1%}"
                changes.append(Change("relabelled", [names[source], names[target]], text))
        return changes

    def draw(self, photo: np.ndarray, output: dict[str, Any]) -> np.ndarray:
        return self.draw_labels(photo, labels_at(output["sem_seg"], *photo.shape[:2]).cpu().numpy())

    def draw_labels(self, photo: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Class indices on an RGB photo of their size."""
        regions = []
        for label in self._foreground(labels):
            mask = labels == label
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            name = self.classes.names[label] if mask.mean() >= _NOTABLE_SHARE else ""
            box = (left, top, left + width, top + height)
            regions.append(DrawnObject(name, None, self.color(label), box, mask))
        return draw_objects(photo, regions)

    def _foreground(self, labels: np.ndarray) -> list[int]:
        present = np.bincount(labels.ravel())[: len(self.classes)].nonzero()[0].tolist()
        return [label for label in present if label not in self.classes.background]
