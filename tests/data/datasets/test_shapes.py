"""The drawn data set, and the README's short recipe on it."""

import json
import shutil

import numpy as np
import pytest
from detectron2.data import MetadataCatalog
from detectron2.structures import polygons_to_bitmask
from PIL import Image
from support import REPO

from ev_detectron.data import load_records
from ev_detectron.evidence import ClassNames, read_claims
from ev_detectron.runtime.disk_cache import cache_folder
from ev_detectron_cli import main


def test_masks_cover_the_shapes_and_captions_name_them():
    records = load_records("noisy_shapes_tune")
    classes = ClassNames(MetadataCatalog.get("noisy_shapes_tune").thing_classes)
    for record in records[:40]:
        pixels, objects = np.array(Image.open(record["file_name"]), float), record["annotations"]
        masks = [polygons_to_bitmask(obj["segmentation"], 64, 64) for obj in objects]
        assert all(np.ptp(pixels[mask].mean(axis=0)) > 70 for mask in masks)
        assert np.ptp(pixels[~np.any(masks, axis=0)].mean(axis=0)) < 10
        named = read_claims(record["evidence"], classes).keys()
        assert named == {obj["category_id"] for obj in objects[:2]}


def test_a_deleted_cache_is_drawn_again_the_same():
    first = load_records("noisy_shapes_tune")
    pixels = np.array(Image.open(first[-1]["file_name"]))
    shutil.rmtree(next(cache_folder().glob("shapes-*")))
    assert load_records("noisy_shapes_tune") == first
    assert np.array_equal(Image.open(first[-1]["file_name"]), pixels)


def test_the_short_recipe_prints_scores_without_and_with_evidence(tmp_path):
    few = ["EVIDENCE.DATASETS.few", "{SOURCE: noisy_shapes_tune, COUNT: 20}"]
    short = ["DATASETS.TRAIN", "[noisy_shapes_tune]", "DATASETS.TEST", "[few]"]
    short += ["SOLVER.MAX_ITER", "30", "MODEL.DEVICE", "cpu", "OUTPUT_DIR", str(tmp_path)]
    main(["train", "--config-file", str(REPO / "configs/mrcnn_caption_quick.yaml"), *few, *short])

    plain, conditioned = (
        json.loads((tmp_path / folder / "results.json").read_text())
        for folder in ("inference/plain", "inference")
    )
    assert (plain["method"], conditioned["method"]) == ("none", "weights")
    assert conditioned["evidence"]["conditioned"] == 20
    (row,) = {row for row in (tmp_path / "log.txt").read_text().splitlines() if "| bbox AP" in row}
    before, after = plain["bbox"]["AP"], conditioned["bbox"]["AP"]
    printed = [float(cell) for cell in row.split("|")[2:5]]
    assert printed == pytest.approx([before, after, after - before], abs=0.006)
