import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import plane

from ev_detectron import InputError, load_config
from ev_detectron.data import load_records, register_config_datasets
from ev_detectron.data.datasets.taskonomy import TASKONOMY_CLASSES
from ev_detectron.data.files.domain_files import camera_of, encode_domain, read_domain
from ev_detectron.data.files.label_files import labels_of
from ev_detectron.data.labels import DenseLabels
from ev_detectron.domains import Targets, get_domain
from ev_detectron.domains.maps import centred_camera
from ev_detectron.evidence import ClassNames

SIZE, DEGREES = (64, 64), 50.0
CAMERA = torch.tensor([centred_camera(*SIZE, DEGREES)])
LAYOUTS = {
    "by building": "{building}/{folder}",
    "by domain": "{folder}/{building}",
    "omnidata": "{folder}/taskonomy/{building}",
}


def write_taskonomy(root, layout, building="allensville", z_sign=1):
    """One view of a plane, with a hole in its top left corner. Returns the plane's normal."""
    depth, normal = plane((0.5, -0.3, -1.0), SIZE, CAMERA)
    depth = (depth.values[0, 0] * 512).round().numpy().astype(np.uint16)
    signed = normal.flatten().numpy() * [1, 1, z_sign]
    normals = np.tile((signed * 127.5 + 127.5).round().astype(np.uint8), (*SIZE, 1))
    curvature, labels = np.full((*SIZE, 3), 127, np.uint8), np.full(SIZE, 3, np.uint8)
    depth[:8, :8], normals[:8, :8], curvature[:8, :8], labels[:8, :8] = 65535, 128, 0, 0
    files = {
        "rgb": np.zeros((*SIZE, 3), np.uint8),
        "depth_zbuffer": depth,
        "normal": normals,
        "principal_curvature": curvature,
        "reshading": np.full((*SIZE, 3), 51, np.uint8),
        "edge_texture": np.full(SIZE, 13107, np.uint16),
        "segment_semantic": labels,
        "point_info": None,
    }
    for folder, pixels in files.items():
        (parent := root / layout.format(building=building, folder=folder)).mkdir(parents=True)
        stem = f"point_0_view_1_domain_{folder.replace('segment_', 'segment')}"
        if pixels is None:
            info = {"field_of_view_rads": math.radians(DEGREES)}
            (parent / f"{stem}.json").write_text(json.dumps(info))
        else:
            Image.fromarray(pixels).save(parent / f"{stem}.png")
    return normal


@pytest.fixture
def register(tiny_config):
    def register(entry, *opts):
        config = tiny_config.with_stem("tiny_dense")
        cfg = load_config(config, ["EVIDENCE.DATASETS.own", entry, *opts])
        register_config_datasets(cfg)
        return cfg

    return register


def mapped(cfg, domains):
    classes = ClassNames(TASKONOMY_CLASSES.split(","))
    (record,) = load_records("own", DenseLabels(), len(classes))
    inputs = DenseLabels().mapper(cfg, classes, domains)(record)
    return Targets([inputs["domains"]], inputs["domains"]["depth"], len(classes))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("z_sign", [1, -1])
def test_taskonomy_is_decoded_as_its_readme_says(tmp_path, register, layout, z_sign):
    normal = write_taskonomy(tmp_path, LAYOUTS[layout], z_sign=z_sign)
    write_taskonomy(tmp_path, LAYOUTS[layout], "benevolence")
    entry = {"TASKONOMY": str(tmp_path), "BUILDINGS": ["Allensville"]}
    names = ["depth", "normals", "curvature", "reshading", "texture_edges", "sem_seg"]
    targets = mapped(register(entry, "INPUT.RANDOM_FLIP", "none"), names)

    def centre(name):
        return targets[name].values[0, :, 8, 8].tolist()

    assert centre("depth") == pytest.approx([3], abs=0.05)
    assert centre("normals") == pytest.approx(normal.flatten().tolist(), abs=0.01)
    assert centre("curvature") == pytest.approx([0, 0], abs=1e-6)
    assert centre("reshading") + centre("texture_edges") == pytest.approx([0.2, 0.2])
    assert TASKONOMY_CLASSES.split(",")[np.argmax(centre("sem_seg"))] == "chair"
    for name in ("depth", "normals", "curvature", "sem_seg"):
        assert not targets[name].valid[0, 0, 0, 0]
        assert targets[name].valid[0, 0, 3:].all()


@pytest.mark.parametrize("flip", ["horizontal", "vertical"])
def test_after_any_augmentation_the_normals_are_still_those_of_the_depth(tmp_path, register, flip):
    normal = write_taskonomy(tmp_path, LAYOUTS["omnidata"])
    crop = {"ENABLED": True, "TYPE": "absolute", "SIZE": [60, 72]}
    opts = ["INPUT.RANDOM_FLIP", flip, "INPUT.MIN_SIZE_TRAIN", [80, 120], "INPUT.CROP", crop]
    cfg, axis, signs = register({"TASKONOMY": str(tmp_path)}, *opts), int(flip == "vertical"), set()
    for seed in range(8):
        np.random.seed(seed)
        targets = mapped(cfg, ["depth", "normals"])
        derived = get_domain("normals").derive("depth", targets["depth"])
        error = get_domain("normals").error(derived.values, targets["normals"].values)
        assert error[derived.valid].median() < 1
        signs.add(round(float(targets["normals"].values[0, axis, 8, 8] / normal[0, axis])))
    assert signs == {1, -1}


@pytest.mark.parametrize("name", ["depth", "normals", "curvature", "reshading"])
def test_what_predict_writes_reads_back_as_a_label(tmp_path, name):
    depth, _ = plane((0.5, -0.3, -1.0), SIZE, CAMERA)
    values = Targets([{"depth": depth}], depth, 0)[name].values
    encode_domain(name, values[0]).save(tmp_path / "a.png")
    record = {"domain_files": {name: {"file_name": str(tmp_path / "a.png")}}}
    read = read_domain(record, name, SIZE, CAMERA)
    assert read.valid.all()
    torch.testing.assert_close(read.values, values, atol=0.004, rtol=0)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.zeros(SIZE, np.uint8), "16-bit"),
        (np.zeros((5, 6), np.uint16), "is 6x5"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_label_file_is_named(tmp_path, pixels, message):
    path = tmp_path / "a.png"
    path.write_text("text") if pixels is None else Image.fromarray(pixels).save(path)
    with pytest.raises(InputError, match=message) as caught:
        read_domain({"domain_files": {"depth": {"file_name": str(path)}}}, "depth", SIZE, CAMERA)
    assert str(path) in str(caught.value)


def test_a_variant_takes_fewer_images_blurs_them_and_keeps_their_labels(register):
    cfg = register({"SOURCE": "dense_train", "COUNT": 4, "BLUR": 2, "REPEAT": 3})
    cfg.INPUT.RANDOM_FLIP = "none"
    records, source = (load_records(name, DenseLabels(), 4) for name in ("own", "dense_train"))
    assert [record["image_id"] for record in records] == [
        record["image_id"] for record in source[::10]
    ] * 3
    mapper = DenseLabels().mapper(cfg, DenseLabels().classes("own"), ["depth"])
    blurred, sharp = mapper(records[0]), mapper(source[0])
    roughness = [inputs["image"].float().diff().abs().mean() for inputs in (blurred, sharp)]
    assert roughness[0] < 0.3 * roughness[1]
    assert torch.equal(blurred["domains"]["depth"].values, sharp["domains"]["depth"].values)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"SOURCE": "dense_train", "COUNT": 99}, "only 40 images"),
        ({"SOURCE": "dense_train", "BLUR": "much"}, "needs a blur"),
        ({"SOURCE": "dense_trian"}, "Did you mean 'dense_train'"),
        ({"IMAGES": ".", "DOMAINS": {"dept": "."}}, "Did you mean 'depth'"),
        ({"IMAGES": ".", "DOMAINS": ["depth"]}, "folders by name"),
        ({"IMAGES": ".", "DOMAINS": {"depth": "."}, "CAMERA": [1, 2]}, "four numbers"),
        ({"TASKONOMY": "tests"}, "has no file like"),
    ],
)
def test_a_bad_data_set_is_named(register, entry, message):
    with pytest.raises(InputError, match=message):
        register(entry)
        load_records("own", DenseLabels())


@pytest.mark.real_data("nyuv2")
def test_the_floors_of_nyuv2_face_up_and_its_rooms_are_metres_deep():
    floors = []
    for record in load_records("nyuv2_tune", DenseLabels(), 40)[::5]:
        depth = read_domain(record, "depth", (192, 256), camera_of(record, 192, 256, 0))
        assert 0.7 < depth.values.median() < 7
        floor = torch.from_numpy(labels_of(record, 40) == 1)
        floors.append(get_domain("normals").derive("depth", depth).values[0, :, floor])
    assert torch.cat(floors, dim=1)[1].median() < -0.9
