"""Dense errors, boundary quality, the energy's correlation, and `contrast`."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats

from ev_detectron import InputError
from ev_detectron.data.files.images import read_image
from ev_detectron.evaluation.metrics.instance_scores import InstanceScores
from ev_detectron.evaluation.metrics.sem_seg import count_boundary_pixels
from ev_detectron.experiments.contrast import contrast
from ev_detectron.outputs.coco_results import encode_mask
from ev_detectron_cli import main

RESAMPLED = ["EVIDENCE.TEST.RESAMPLES", 50]


def measures(model, *opts):
    assert model.cli("train", "--eval-only", opts=opts) is None
    return json.loads((model.output_dir / "inference/results.json").read_text())["measures"]


def test_the_figures_are_those_of_a_loop_over_the_files(dense, image_folder):
    found = measures(dense, "CONSISTENCY.ENERGY.PATHS", [["sem_seg", "depth"]])
    predictor = dense.predictor("CONSISTENCY.ENERGY.PATHS", [["sem_seg", "depth"]])
    errors, energies = [], []
    for path in sorted(image_folder.glob("test_*")):
        image = read_image(path, "BGR")
        truth = torch.tensor(np.asarray(Image.open(path.parent.parent / "depth" / path.name)) / 1e3)
        errors.append((predictor(image)["depth"][0] / truth - 1).abs()[truth > 0].mean().item())
        energies.append(predictor.energy(image)["energy"])
    assert found["depth AbsRel"] == pytest.approx(np.mean(errors), rel=1e-4)
    assert found["energy mean"] == pytest.approx(np.mean(energies), abs=1e-4)
    assert found["energy Pearson"] == pytest.approx(stats.pearsonr(energies, errors)[0], abs=1e-4)


def test_smoothing_changes_what_comes_of_depth_and_nothing_else(dense):
    plain, smoothed = measures(dense), measures(dense, "EVIDENCE.TEST.DEPTH_SMOOTHING", 0.05)
    assert {name for name in plain if plain[name] != smoothed[name]} == {
        "depth AbsRel",
        "normals from depth degrees",
        "depth against normals degrees",
    }


@pytest.mark.parametrize("seed", range(3))
def test_boundary_pixels_are_each_mask_less_its_erosion(seed):
    rng = np.random.default_rng(seed)
    predicted, truth = (
        np.kron(rng.integers(3, size=(n, n)), np.ones((120 // n,) * 2, int)) for n in (5, 6)
    )
    expected = []
    for label in range(3):
        # 2% of the diagonal is 3 pixels.
        found, true = (
            mask & ~ndimage.binary_erosion(mask, np.ones((7, 7)), border_value=1)
            for mask in (predicted == label, truth == label)
        )
        expected.append([(found & true).sum(), found.sum(), true.sum()])
    assert count_boundary_pixels(predicted, truth, 3).T.tolist() == expected


def test_boundary_ap_sees_a_shift_that_mask_ap_forgives():
    mask = np.zeros((200, 200), bool)
    mask[20:180, 20:180] = True
    where = {"image_id": 1, "category_id": 1}
    true = {**where, "id": 1, "iscrowd": 0, "area": 160**2, "segmentation": encode_mask(mask)}
    images = [{"id": 1, "height": 200, "width": 200}]
    truth = {"info": {}, "images": images, "categories": [{"id": 1}], "annotations": [true]}

    def ap(task, shift):
        found = {**where, "score": 0.9, "segmentation": encode_mask(np.roll(mask, shift, axis=1))}
        return InstanceScores(truth, [found], task).ap()

    assert ap("boundary", 0) == ap("segm", 3) == pytest.approx(100)
    # The rims are 6 wide. They share 2 * 157 * 6 + 2 * 148 * 3 of 4620 pixels, which is 0.6.
    assert ap("boundary", 3) == pytest.approx(30)


def test_boundaries_are_scored_on_request(deeplab, cli, tmp_path):
    found = measures(deeplab, "EVIDENCE.TEST.BOUNDARIES", True)
    assert 0 < found["boundary mIoU"] < found["mIoU"]
    assert cli("train", "--eval-only", opts=["EVIDENCE.TEST.BOUNDARIES", True]) is None
    results = json.loads((tmp_path / "out/inference/results.json").read_text())
    assert results["measures"]["mask AP"] == pytest.approx(results["segm"]["AP"], abs=0.01)
    assert results["measures"]["boundary AP"] < results["measures"]["mask AP"]


def write_run(folder, errors, scores, images="same"):
    folder.mkdir()
    found = {
        "e": {"is_error": True, "samples": errors},
        "s": {"is_error": False, "samples": scores},
    }
    content = {"format_version": 1, "data": "data", "images": images, "measures": found}
    (folder / "resamples.json").write_text(json.dumps(content))
    return folder


def test_contrast_averages_seeds_and_pairs_the_resamples(tmp_path):
    base = write_run(tmp_path / "base", [10, 5, 20], [50, 10, 90])
    seeds = [
        write_run(tmp_path / "a", [7, 3.5, 14], [51, 11, 91]),
        write_run(tmp_path / "b", [9, 4.5, 18], [53, 13, 93]),
    ]
    last = contrast({"base": [base], "ours": seeds}).splitlines()[-1]
    assert [cell.strip() for cell in last.split("|")[1:-1]] == [
        "ours",
        "2",
        "8.00 ±1.41, -20.0% [-20.0, -20.0]",
        "52.00 ±1.41, +2.00 [+2.00, +2.00]",
    ]
    other = write_run(tmp_path / "other", [1, 1, 1], [1, 1, 1], images="others")
    with pytest.raises(InputError, match="cannot be paired"):
        contrast({"base": [base], "other": [other]})


def test_contrast_reads_what_evaluation_wrote_and_nothing_older(dense, capsys):
    found = measures(dense, *RESAMPLED)
    command = ["contrast", "--row", "a", dense.output_dir, "--row", "b", dense.output_dir]
    main(map(str, [*command, "--measures", "depth AbsRel"]))
    assert f"{found['depth AbsRel']:.4f}, +0.0% [+0.0, +0.0]" in capsys.readouterr().out
    measures(dense)
    with pytest.raises(SystemExit, match="RESAMPLES"):
        main(map(str, command))
