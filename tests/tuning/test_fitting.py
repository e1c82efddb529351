import math
from types import SimpleNamespace

import pytest
import torch
from detectron2.structures import BoxMode

from ev_detectron import Evidence
from ev_detectron.evidence import ClassNames
from ev_detectron.tuning.fitting import (
    fit_caption_reliabilities,
    fit_mention_boost,
    fit_overconfidence,
    fit_presence,
)


def test_reliabilities_are_the_smoothed_shares_that_the_labels_bear_out():
    def record(caption, *classes):
        annotations = [{"category_id": index} for index in classes]
        return {"evidence": Evidence(captions=[caption]), "annotations": annotations}

    records = [
        *[record("two dogs", 0, 0)] * 60,
        *[record("two dogs and no cat", 0)] * 8,
        *[record("a cat", 1), record("a cat")] * 15,
        {"evidence": Evidence(captions=["a cat, unlabelled"])},
    ]
    model = SimpleNamespace(task="instances", classes=ClassNames(["dog", "cat"]))
    assert fit_caption_reliabilities(records, model) == {
        "MENTION": 84 / 100,
        "NUMBER": round((60 + 8.4) / 78, 2),
        "DENIAL": round((8 + 8.4) / 18, 2),
        "MENTION_BY_CLASS": {"cat": round((15 + 8.4) / 40, 2), "dog": round((68 + 8.4) / 78, 2)},
    }


def test_the_boost_is_the_log_ratio_of_mention_rates_for_each_unit_of_size():
    def records(side, mentions):
        box = {"category_id": 0, "bbox": [0, 0, side, side], "bbox_mode": BoxMode.XYXY_ABS}
        captions = ["a dog"] * mentions + ["a park"] * (100 - mentions)
        return {"width": 100, "height": 100, "annotations": [box], "evidence": Evidence(captions)}

    fitted = fit_mention_boost([records(10, 20), records(60, 80)], ClassNames(["dog"]))
    assert fitted == {"MENTION_BOOST": round(math.log(80 / 20) / 0.5, 1)}
    assert fit_mention_boost([records(10, 20)], ClassNames(["dog"])) == {}


def test_calibration_recovers_the_line_that_made_the_labels():
    generator = torch.Generator().manual_seed(0)
    leads = 4 * torch.randn(20_000, generator=generator)
    present = torch.rand(20_000, generator=generator) < (0.8 * (leads - 2)).sigmoid()
    assert fit_presence(leads, present) == pytest.approx({"SLOPE": 0.8, "MIDPOINT": 2}, abs=0.11)
    assert fit_presence(leads, ~present) == fit_presence(leads, torch.ones_like(present)) == {}


def test_overconfidence_is_the_offset_that_the_outcomes_were_drawn_with():
    generator = torch.Generator().manual_seed(0)
    log_odds = 3 * torch.randn(20_000, generator=generator)
    right = torch.rand(20_000, generator=generator) < (log_odds - 2).sigmoid()
    fitted = fit_overconfidence(log_odds.sigmoid(), right)
    assert fitted == {"OVERCONFIDENCE": pytest.approx(2, abs=0.11)}
    assert fit_overconfidence(log_odds[:40].sigmoid(), right[:40]) == {}
