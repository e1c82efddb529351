"""Keeping the pictures and the report's cards at the export's cut of the scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...conditioning.regions import CONFIDENT_SCORE
from ...data.files.images import open_image
from ...errors import InputError
from ...outputs.base import Presenter
from ...outputs.instances import InstancePresenter
from ...outputs.pictures import draw_panels, first_panel, panel_photo
from ..migration.pictures import matches_picture
from ..setups import Setup
from ..sources import photo_digest
from ..store import Record, Store

Result = dict[str, Any]
# In place of the number of objects that a picture shows, if it is of other labels altogether.
UNDRAWN = -1


def presenter_at(setup: Setup, result: Result, min_score: float | None) -> Presenter:
    """The presenter for a stored result. Without a cut, it shows the confident objects."""
    # Release 0.1.0 did not record the task.
    has_maps = any(key.endswith("_file_name") for key in result["image"])
    kind = InstancePresenter if setup.task == "instances" and not has_maps else Presenter
    return kind(setup.classes, min_score=min_score)


def review_at(presenter: Presenter, result: Result) -> dict[str, Any]:
    """A stored result's "review", with what depends on the presenter's cut."""
    review = {k: v for k, v in result["review"].items() if k not in ("plain", "drawn", "placed")}
    review["found"] = presenter.class_names_in(result["annotations"])
    if isinstance(presenter, InstancePresenter):
        before, after = _before_and_after(result)
        review |= presenter.risks(after)
        if before is not after:
            review["changes"] = [change._asdict() for change in presenter.changes(before, after)]
    return review


def object_panels(
    presenter: InstancePresenter, result: Result, photo: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """The parts of a stored result's picture, on an RGB photo of a panel's size."""
    note = ", ".join(result["review"]["evidence"]) or "no evidence"
    return presenter.panels(photo, *_before_and_after(result), note)


def _before_and_after(result: Result) -> tuple[dict[str, Any], dict[str, Any]]:
    after = InstancePresenter.labels(result["annotations"], result["image"])
    plain = result["review"].get("plain")
    return after if plain is None else {**after, "annotations": plain}, after


def shows_other_labels(presenter: Presenter, result: Result) -> bool:
    """Whether the result has a picture, which was drawn at a cut that keeps other objects."""
    review = result["review"]
    if "picture" not in review or not isinstance(presenter, InstancePresenter):
        return False
    drawn = review.get("drawn", objects_drawn(result, CONFIDENT_SCORE))
    return drawn != objects_drawn(result, presenter.min_score)


def objects_drawn(result: Result, min_score: float) -> int:
    """How many detections a picture at this cut shows, before and after together."""
    annotations = [*result["annotations"], *result["review"].get("plain", [])]
    return sum(found["score"] >= min_score for found in annotations)


def redraw(presenter: Presenter, result: Result, record: Record, store: Store) -> None:
    """Replace an image's picture with one at the presenter's cut. It predicts nothing.

    Raises:
        InputError: if the photo is gone or has changed, or the user has edited the picture.
    """
    assert isinstance(presenter, InstancePresenter)
    name, review = record["name"], result["review"]
    panels = object_panels(presenter, result, panel_photo(_same_photo(record, result, store)))
    if "plain" not in review and result["image"]["conditioning"] == "conditioned":
        # Release 0.1.0 kept the plain detections only in the picture.
        with Image.open(store.folder / review["picture"]) as picture:
            before = first_panel(picture, *review["panel"])
        panels[0] = (f"before, over {CONFIDENT_SCORE}", before)
    save_picture(panels, store.scratch_file(name, review["picture"]))
    review["drawn"] = objects_drawn(result, presenter.min_score)
    fields = {key: value for key, value in record.items() if key not in ("name", "files")}
    store.commit(name, [review["picture"]], result, **fields)


def _same_photo(record: Mapping[str, Any], result: Result, store: Store) -> Image.Image:
    if "path" not in record:
        raise InputError("Its photo is not among the inputs.")
    photo = open_image(path := Path(record["path"]))
    if "photo" in record:
        same = photo_digest(path) == record["photo"]
    else:
        same = matches_picture(photo, result, store.folder, default=False)
    if not same:
        raise InputError(f"{path} has changed since it was labelled.")
    return photo


def save_picture(panels: list[tuple[str, np.ndarray]], path: Path) -> None:
    """Write titled RGB panels as one JPEG."""
    draw_panels(panels).save(path, format="JPEG", quality=90)
