import math
from dataclasses import replace

import pytest
import torch
from scenes import plane

from ev_detectron import InputError, Maps
from ev_detectron.consistency import ConsistencyEnergy
from ev_detectron.consistency.energy import Calibration
from ev_detectron.consistency.functions import build_functions

PATHS = [("depth", "normals"), ("depth", "reshading")]


def test_equation_9_by_hand():
    calibration = Calibration.fit("tune", [{"a": 1.0, "b": 10.0}, {"a": 3.0, "b": 20.0}])
    assert (calibration.mu, calibration.sigma) == ({"a": 2, "b": 15}, {"a": 1, "b": 5})
    assert calibration.energy({"a": 5.0, "b": 10.0}) == (3 - 1) / 2
    assert Calibration.from_stored(calibration.to_stored()) == calibration


def test_the_map_is_hot_where_the_outputs_disagree_and_its_mean_is_the_energy():
    depth, normal = plane((0.0, 0.0, -1.0))
    normals = normal.repeat(1, 1, 30, 40)
    normals[:, :, :15, :10] = torch.tensor([1.0, 0.0, 0.0]).view(3, 1, 1)
    calibration = Calibration("tune", {"depth_to_normals": 0.1}, {"depth_to_normals": 0.5})
    energy = ConsistencyEnergy(PATHS[:1], build_functions(PATHS), calibration)
    (found,) = energy({"depth": depth, "normals": depth.showing(normals)})
    assert found["inconsistency"]["depth_to_normals"] == pytest.approx(math.sqrt(2) / 8, abs=1e-4)
    assert found["energy"] == pytest.approx((math.sqrt(2) / 8 - 0.1) / 0.5, abs=1e-4)
    assert found["energy_map"].mean() == pytest.approx(found["energy"], abs=1e-5)
    assert found["energy_map"][[5, 20], 5].tolist() == pytest.approx([2.628, -0.2], abs=1e-3)


def test_a_dispute_over_a_tag_is_drawn_on_that_class():
    masks = torch.zeros(1, 2, 8, 8)
    masks[0, 0, :4, :4] = masks[0, 1, 4:, 4:] = 1
    objects = replace(Maps.of(masks), classes=torch.eye(2)[None])
    path = ("masks", "tags")
    energy = ConsistencyEnergy([path], build_functions([path], 2))
    tags = Maps.of(torch.tensor([1.0, 0.5]).view(1, 2, 1, 1))
    heat = energy.inconsistencies({"masks": objects, "tags": tags})["masks_to_tags"][0, 0]
    assert heat[6, 6] > 100 * heat[1, 1]
    assert heat.mean() == pytest.approx(0.5 * math.log(0.5) + 0.5 * math.log(0.5e6), rel=1e-3)


def test_a_calibration_of_other_paths_or_a_later_version_is_refused():
    calibration = Calibration("tune", {"depth_to_normals": 0.1}, {"depth_to_normals": 0.5})
    with pytest.raises(InputError, match="export --calibrate"):
        ConsistencyEnergy(PATHS, build_functions(PATHS), calibration).require_calibration()
    with pytest.raises(InputError, match="Upgrade"):
        Calibration.from_stored({**calibration.to_stored(), "format_version": 2})
