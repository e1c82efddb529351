"""What the page is told of a folder and of an image, as JSON values."""

import io
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pycocotools.mask as mask_util

from ...data.files.images import open_image
from ...modeling.refiners.calibration import expected_errors
from ...outputs.polygons import rings_by_part
from ..folder.labels import Label
from ..folder.session import ImageState, Session
from ..report import card_priority

# The longer side of the photo that the page gets.
_PHOTO_SIDE = 3072


def queue_row(session: Session, name: str, result: dict[str, Any]) -> dict[str, Any]:
    """An image's line in the list. Its "text" is for the search."""
    correction, review = session.correction(name), result["review"]
    is_map = "sem_seg_file_name" in result["image"]
    shown = [a for a in result["annotations"] if is_map or a["score"] >= session.min_score]
    return {
        "name": name,
        "status": "accepted" if correction.accepted else "corrected" if correction else "new",
        "classes": sorted({found["category_id"] for found in shown}),
        "text": "\n".join([*review["evidence"], *review["skipped"]]),
        "disputed": bool(review.get("disputed")),
    }


def queue(session: Session) -> list[dict[str, Any]]:
    """Every image's line, in the order of the review queue."""
    rows = []
    for name in session.names:
        card = (result := session.results.stored(name))["image"]
        if "sem_seg_file_name" not in card:
            scores = np.array([found["score"] for found in result["annotations"]])
            card = {**card, "expected": dict(enumerate(expected_errors(scores, session.min_score)))}
        rank = session.correction(name).accepted, -card_priority(card)
        rows.append((rank, queue_row(session, name, result)))
    return [row for _, row in sorted(rows, key=lambda pair: pair[0])]


def class_list(session: Session) -> list[dict[str, Any]]:
    """The "id", "name" and "synonyms" of each class that an object can have."""
    classes = session.classes
    pairs = enumerate(zip(classes.category_ids, classes.names, strict=True))
    return [
        {"id": i, "name": name, "synonyms": classes.other_names(index)}
        for index, (i, name) in pairs
        if index not in classes.background
    ]


def image_view(session: Session, state: ImageState) -> dict[str, Any]:
    """All that the page shows of an image, but for its photo."""
    evidence, image, review = state.job.in_force, state.result["image"], state.result["review"]
    # The fields show a person's own words as they were typed, skipped ones too.
    typed = evidence.to_dict() | dict(state.job.correction.given)
    counts = [f"{name}={count}" for name, count in typed.get("counts", {}).items()]
    objects = evidence.objects
    return {
        **{key: image[key] for key in ("width", "height")},
        "revision": state.revision,
        "row": queue_row(session, image["file_name"], state.result),
        "labels": [
            _label_view(label, {} if label.row is None else objects[label.row])
            for label in state.labels
        ],
        "captions": "\n".join(evidence.captions),
        "tags": ", ".join([*typed.get("tags", ()), *counts]),
        "absent_tags": ", ".join(typed.get("absent_tags", ())),
        "tags_exhaustive": evidence.tags_exhaustive,
        "skipped": review["skipped"],
        "disputed": review.get("disputed", []),
        "classes": class_list(session),
    }


def _label_view(label: Label, entry: dict[str, Any]) -> dict[str, Any]:
    left, top, width, height = label.bbox
    path, area = f"M{left} {top}h{width}v{height}h{-width}Z", width * height
    name_at = [left + width / 2, top]
    if label.rle and (pixels := int(mask_util.area(label.rle))):
        (path, name_at), area = _outline(tuple(label.rle["size"]), label.rle["counts"]), pixels
    return {
        **{"key": label.key, "class": label.name, "score": label.score, "bbox": label.bbox},
        **{"path": path, "area": area, "top": name_at, "checked": label.row is not None},
        **{key: entry.get(key, []) for key in ("points", "outside")},
    }


@lru_cache(1000)
def _outline(size: tuple[int, int], counts: str) -> tuple[str, list[float]]:
    """A mask as an SVG path, and the highest point of its largest part."""
    parts = rings_by_part({"size": list(size), "counts": counts})
    path = "".join(f"M{' '.join(map(str, ring.ravel().tolist()))}Z" for p in parts for ring in p)
    largest = max((part[0] for part in parts), key=lambda ring: np.ptp(ring, axis=0).prod())
    return path, largest[largest[:, 1] == largest[:, 1].min()].mean(axis=0).tolist()


def photo_jpeg(path: Path) -> bytes:
    """A photo as the model saw it: upright, in 8-bit RGB, and with none of its metadata."""
    image, encoded = open_image(path), io.BytesIO()
    image.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    image.info = {}
    image.save(encoded, "JPEG", quality=93, subsampling=0)
    return encoded.getvalue()
