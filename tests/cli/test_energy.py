import csv
import json
import shutil

import numpy as np
import pytest
from output_folders import contents
from PIL import Image
from support import TinyModel, torchrun

from ev_detectron import EvidencePredictor


def table(folder):
    with (folder / "energy.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture
def photos(image_folder, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for index, name in enumerate(["a.png", "=1+1, é.png", "b.png", "c.png"]):
        shutil.copy(image_folder / f"tune_{index}.png", folder / name)
    return folder


def test_it_ranks_a_folder_by_the_stored_calibration(dense, photos):
    assert dense.cli("energy", photos, "--output", photos / "out") is None
    header, *rows = table(photos / "out")
    assert header == ["file_name", "energy"]
    assert {name for name, _ in rows} == {"a.png", "./=1+1, é.png", "b.png", "c.png"}
    energies = [float(energy) for _, energy in rows]
    assert energies == sorted(energies, reverse=True)
    # These are the images that it was calibrated on.
    assert np.mean(energies) == pytest.approx(0, abs=1e-4)
    assert len(list((photos / "out/heat_maps").glob("*.png"))) == 4

    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)
    Image.fromarray(noise).save(photos / "noise.png")
    (photos / "broken.jpg").write_text("not a picture")
    assert "1 of 6 images" in dense.cli("energy", photos, "--output", photos / "out")
    _, first, *others = table(photos / "out")
    assert first[0] == "noise.png"
    assert others == rows


def test_it_replaces_no_file_of_the_users(dense, photos, tmp_path):
    (tmp_path / "energy.csv").write_text("month,kWh\n")
    assert "another table" in dense.cli("energy", photos, "--output", tmp_path)
    (tmp_path / "energy.csv").unlink()
    shutil.copytree(photos, tmp_path / "heat_maps")
    assert "not written by" in dense.cli("energy", photos, "--output", tmp_path)


def test_a_rerun_keeps_the_energy_of_each_image_that_it_cannot_score(dense, photos, tmp_path):
    output, other = tmp_path / "out", ["INPUT.MIN_SIZE_TEST", 50]
    assert dense.cli("energy", photos, "--output", output) is None
    before = contents(output, hidden=False)
    assert dense.cli("energy", photos / "b.png", "--output", output, "--no-pictures") is None
    (photos / "a.png").write_text("broken")
    assert "1 of them keep" in dense.cli("energy", photos, "--output", output)
    command = ["energy", photos, "--output", output, "--overwrite"]
    assert "nothing was replaced" in dense.cli(*command, opts=other)
    (photos / "a.png").unlink()
    assert "--drop-missing" in dense.cli(*command, opts=other)
    assert contents(output, hidden=False) == before

    assert dense.cli(*command, "--drop-missing", opts=other) is None
    assert dense.cli("energy", photos, "--output", tmp_path / "fresh", opts=other) is None
    assert contents(output) == contents(tmp_path / "fresh")
    (output / "energy.csv").write_text("file_name,energy\nb.png,my note\n")
    assert "has changed since" in dense.cli(*command, opts=other)


def test_a_stop_or_a_lack_of_memory_loses_no_energy(dense, photos, tmp_path, monkeypatch, capsys):
    command, energy = ["energy", photos, "--output", tmp_path / "out"], EvidencePredictor.energy
    assert dense.cli(*command) is None
    before, errors = contents(tmp_path / "out", hidden=False), []

    def failing(*arguments):
        if errors and (error := errors.pop(0)):
            raise error
        return energy(*arguments)

    monkeypatch.setattr(EvidencePredictor, "energy", failing)
    errors += [None, KeyboardInterrupt]
    assert dense.cli(*command, "--overwrite", opts=["INPUT.MIN_SIZE_TEST", 50]) == 130
    errors += [None, MemoryError]
    assert "1 of 4" in dense.cli(*command, "--overwrite")
    assert f"out of memory on the image {photos / 'a.png'}" in capsys.readouterr().err
    assert contents(tmp_path / "out", hidden=False) == before


def test_a_stopped_run_goes_on_in_two_processes(dense, photos, tmp_path, monkeypatch):
    energy, scored = EvidencePredictor.energy, []

    def stop_at_the_third(*arguments):
        if len(scored) == 2:
            raise KeyboardInterrupt
        scored.append(energy(*arguments))
        return scored[-1]

    command = ["energy", photos, "--output", tmp_path / "cut"]
    with monkeypatch.context() as patch:
        patch.setattr(EvidencePredictor, "energy", stop_at_the_third)
        assert dense.cli(*command) == 130
    model = ["--config-file", dense.config, "--opts", "MODEL.WEIGHTS", dense.weights]
    done = torchrun("-m", "ev_detectron", *command, *model)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("2 of 4 images are done already") == 1
    assert dense.cli("energy", photos, "--output", tmp_path / "whole") is None
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


def test_the_folder_of_release_0_1_0_had_no_records_and_loses_no_row(dense, photos, tmp_path):
    output = tmp_path / "out"
    assert dense.cli("energy", photos, "--output", output) is None
    before = contents(output)
    shutil.rmtree(output / ".ev_detectron")
    assert "3 image(s) with results" in dense.cli("energy", photos / "a.png", "--output", output)
    assert dense.cli("energy", photos, "--output", output, "--export-only") is None
    assert contents(output, hidden=False).items() <= before.items()
    assert dense.cli("energy", photos, "--output", output) is None
    assert contents(output) == before

    # A killed run of that release left heat maps and no table.
    shutil.rmtree(output / ".ev_detectron")
    (output / "energy.csv").unlink()
    assert dense.cli("energy", photos, "--output", output) is None
    assert contents(output) == before


@pytest.mark.parametrize("start", ["masks", "sem_seg"])
def test_a_detector_or_deeplab_compares_with_its_second_outputs(
    tiny_config, tiny_weights, deeplab, photos, tmp_path, start
):
    model = deeplab if start == "sem_seg" else TinyModel(tiny_config, tiny_weights, tmp_path / "o")
    assert "a second output" in model.cli("energy", photos, "--output", tmp_path)
    opts = ["CONSISTENCY.ENERGY.PATHS", [[start, "tags"]]]
    assert "export --calibrate" in model.cli("energy", photos, "--output", tmp_path, opts=opts)
    assert (
        model.cli("export", "--calibrate", "--output", tmp_path / "a.safetensors", opts=opts)
        is None
    )
    opts += ["MODEL.WEIGHTS", tmp_path / "a.safetensors"]
    assert model.cli("energy", photos, "--output", tmp_path, opts=opts) is None
    assert np.std([float(row[1]) for row in table(tmp_path)[1:]]) == pytest.approx(1, abs=1e-3)

    opts = ["CONSISTENCY.ENERGY.PATHS", [[start, "edges"]]]
    opts += ["MODEL.DENSE", {"DOMAINS": ["edges"], "CHANNELS": 8}]
    assert model.cli("train", opts=opts) is None
    measures = json.loads((model.output_dir / "inference/results.json").read_text())["measures"]
    assert measures[f"{start}_to_edges inconsistency"] > 0
    opts += ["MODEL.WEIGHTS", model.output_dir / "model_final.pth"]
    assert "another model" in model.cli("energy", photos, "--output", tmp_path, opts=opts)
    assert model.cli("energy", photos, "--output", tmp_path, "--overwrite", opts=opts) is None
    assert np.std([float(row[1]) for row in table(tmp_path)[1:]]) == pytest.approx(1, abs=1e-3)


def test_predict_writes_and_draws_each_domain(dense, image_folder, image, tmp_path, monkeypatch):
    monkeypatch.setattr("ev_detectron.outputs.dense_maps._STRIP_PIXELS", 1000)
    assert dense.cli("predict", image_folder / "test_1.png", "--output", tmp_path) is None
    (entry,) = json.loads((tmp_path / "predictions.json").read_text())["images"]
    depth, normals, labels = (
        np.asarray(Image.open(tmp_path / entry[f"{name}_file_name"]))
        for name in ("depth", "normals", "sem_seg")
    )
    expected = dense.predictor()(image)
    np.testing.assert_allclose(depth / 1000, expected["depth"][0], atol=6e-4)
    np.testing.assert_allclose(normals / 127.5 - 1, expected["normals"].permute(1, 2, 0), atol=5e-3)
    assert (labels == expected["sem_seg"].argmax(dim=0).numpy()).mean() > 0.999
    with Image.open(tmp_path / "pictures/test_1.png.jpg") as picture:
        assert picture.size == (2 * 720 + 8, 2 * (480 + 30))


def test_compare_and_tune_serve_a_dense_models_labels(dense, tmp_path):
    flags = ["--oracle-tags", "--output", tmp_path]
    assert dense.cli("compare", "--resamples", 20, "--timed-images", 0, *flags) is None
    rows = json.loads((tmp_path / "compare_dense_test_oracle_tags.json").read_text())["rows"]
    pruned = {row["task"]: row["gain_over_none"] for row in rows if row["method"] == "prune"}
    assert pruned["sem_seg"]["mIoU"] >= 0 == pruned["depth"]["AbsRel"]
    assert dense.cli("tune", *flags) is None
    assert "['miou']" in dense.cli("tune", "--task", "depth", *flags)
