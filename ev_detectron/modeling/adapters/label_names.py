"""Which of a library detector's labels are classes, and their category ids.

A label is the number that torchvision or Transformers gives a detection. Some stand for no class:
the background, and the gaps in COCO's ids.
"""

from collections.abc import Sequence

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from ...evidence.text.words import fold

_COCO = {category["id"]: category["name"] for category in COCO_CATEGORIES if category["isthing"]}
_PLACEHOLDERS = ("n/a", "background", "noobject")
# RT-DETR and its kin spell these of COCO's classes as Pascal VOC does.
_VOC_SPELLINGS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


def used_labels(names: Sequence[str]) -> list[int]:
    """The labels that stand for a class, given the name of each."""
    # Some COCO models also name the ids that COCO never annotated, such as "hat".
    if len(names) == max(_COCO) + 1 and _are_coco([names[label] for label in _COCO]):
        return list(_COCO)
    return [label for label, name in enumerate(names) if fold(name) not in _PLACEHOLDERS]


def labels_for(count: int, num_labels: int) -> list[int] | None:
    """The labels of `count` classes that are named without the unused ones, if that is clear."""
    if (count, num_labels) == (len(_COCO), max(_COCO) + 1):
        return list(_COCO)
    return list(range(1, num_labels)) if count == num_labels - 1 else None


def category_ids(names: Sequence[str], labels: Sequence[int]) -> list[int]:
    """COCO's classes get COCO's ids. Others get their labels, plus 1 if one of these is 0."""
    # CVAT reads the id 0 as no label.
    return list(_COCO) if _are_coco(names) else [label + (0 in labels) for label in labels]


def coco_spelling(names: Sequence[str]) -> Sequence[str]:
    """COCO's own names if these are its classes, so that its data sets match. Otherwise `names`."""
    return list(_COCO.values()) if _are_coco(names) else names


def _are_coco(names: Sequence[str]) -> bool:
    return [fold(_VOC_SPELLINGS.get(name, name)) for name in names] == [*map(fold, _COCO.values())]
