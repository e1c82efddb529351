"""What a person has said of one image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from ...errors import InputError, suggestion
from ...evidence import ClassNames, Evidence, WordFilter
from ...evidence.evidence import FIELD_NAMES, OBJECT_FIELDS
from ...evidence.objects import parse_objects

# A photo is told by its grey levels on a grid of this side, which outlast a new encoding or tag.
_THUMBNAIL_SIDE, _MOST_MEAN_DIFFERENCE = 6, 6


@dataclass(frozen=True)
class Correction:
    """The default says nothing.

    Attributes:
        given: fields of `Evidence`. Each replaces the image's other evidence, even if it is empty.
        labels: if the image is accepted, all of its labels. Each has a "class", a "bbox" and, from
            a model with masks, a "segmentation".
        task: that of the model whose labels were accepted.
        photo: what `photo_facts` gave, and its "path".
    """

    given: Mapping[str, Any] = field(default_factory=dict)
    labels: Sequence[dict[str, Any]] | None = None
    task: str = ""
    photo: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.given) or self.accepted

    @property
    def accepted(self) -> bool:
        """Whether a person has checked the image, so that its labels are final."""
        return self.labels is not None

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> "Correction":
        """From a line of the file, without its name and version. Raises `InputError`."""
        keys = (*FIELD_NAMES, "accepted", "labels", "task", "photo")
        for key in (key for key in row if key not in keys):
            raise InputError(f"Unknown key '{key}'.{suggestion(key, keys)}")
        evidence = Evidence.parse({key: row[key] for key in FIELD_NAMES if key in row})
        given = {key: getattr(evidence, key) for key in FIELD_NAMES if row.get(key) is not None}
        if not isinstance(photo := row.get("photo", {}), dict):
            raise InputError("'photo' must be a dict.")
        if not row.get("accepted"):
            return cls(given, photo=photo)
        if not isinstance(labels := row.get("labels"), list):
            raise InputError("An accepted image needs its 'labels'. Accept it with `review`.")
        for label in labels:
            if not {"class", "bbox"} <= parse_objects("objects", [label])[0].keys():
                raise InputError("Each of 'labels' needs a 'class' and a 'bbox'.")
        return cls(given, labels, str(row.get("task", "instances")), photo)

    def to_dict(self) -> dict[str, Any]:
        """What `parse` reads, but for the photo."""
        accepted = {"accepted": True, "task": self.task, "labels": self.labels}
        return {**self.given, **(accepted if self.accepted else {})}

    def with_fields(self, **fields: Any) -> "Correction":
        """A copy that gives these fields of `Evidence` too. Raises `InputError` if one is bad."""
        return replace(self, given=self.parse({**self.given, **fields}).given)

    @property
    def class_names(self) -> list[str]:
        """Those of its objects and labels, each once."""
        entries = (*self.given.get("objects", ()), *(self.labels or ()))
        return list(dict.fromkeys(entry["class"] for entry in entries if "class" in entry))

    def applied_to(
        self, evidence: Evidence, classes: ClassNames, new_classes: Sequence[str]
    ) -> tuple[Evidence, list[str]]:
        """The image's evidence, less all that this contradicts, and the words that were skipped."""
        words = {key: value for key, value in self.given.items() if key not in OBJECT_FIELDS}
        said, skipped = WordFilter(classes)(Evidence(**words), ["The correction"])
        merged = replace(evidence, **{key: getattr(said, key) for key in words})
        objects, absent_objects = (self.given.get(k, getattr(evidence, k)) for k in OBJECT_FIELDS)
        shown = Counter(classes.find(entry.get("class", "")) for entry in objects)
        known = classes.resolve(replace(said, tags_exhaustive=False))
        present = {*known.present, *shown}
        return replace(
            merged,
            tags=[
                tag
                for tag in merged.tags
                if not any(
                    m.present and m.class_index in known.absent for m in classes.keyword(tag)
                )
            ],
            absent_tags=[tag for tag in merged.absent_tags if classes.find(tag) not in present],
            counts={
                name: count
                for name, count in merged.counts.items()
                if count >= max(shown[index := classes.find(name)], index in present)
                and not (count and index in known.absent)
            },
            objects=objects,
            # Another model may have had the class.
            absent_objects=[
                entry
                for entry in absent_objects
                if "class" not in entry
                or entry["class"] in new_classes
                or classes.find(entry["class"]) is not None
            ],
        ), skipped

    def fits(self, facts: Mapping[str, Any]) -> bool:
        """Whether it was made on the photo that `photo_facts` gave these for, if that is known."""
        if "thumbnail" not in self.photo:
            return True
        try:
            old, new = (list(bytes.fromhex(photo["thumbnail"])) for photo in (self.photo, facts))
            similar = np.abs(np.subtract(old, new)).mean() <= _MOST_MEAN_DIFFERENCE
        except (TypeError, ValueError):
            return False
        return bool(similar) and self.photo.get("size") == facts["size"]


def photo_facts(image: Image.Image) -> dict[str, Any]:
    """An upright photo's "size" and a tiny "thumbnail", by which a correction knows it."""
    small = image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX, reducing_gap=8)
    return {"size": list(image.size), "thumbnail": small.convert("L").tobytes().hex()}
