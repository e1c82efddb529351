import pytest
import torch
from detectron2.config import get_cfg
from stock_models import zoo_config
from support import REPO

from ev_detectron import ConditionedModel, InputError, add_evidence_config, load_config
from ev_detectron.data import register_config_datasets
from ev_detectron.data.datasets.register import check_registered
from ev_detectron.loading.models import build_model

CONFIGS = sorted(path for path in (REPO / "configs").rglob("*.yaml") if "Base" not in path.name)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(REPO)))
def test_every_config_builds_and_reads_as_in_plain_detectron2(path):
    cfg = load_config(path)
    stock = get_cfg()
    add_evidence_config(stock)
    stock.merge_from_file(str(path))
    assert stock.dump() == cfg.dump()
    register_config_datasets(cfg)
    for name in [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]:
        check_registered(name)
    model = build_model(cfg)
    assert list(model.evidence_heads) == cfg.EVIDENCE.HEADS
    for method in [cfg.EVIDENCE.METHOD, *(["weights", "latent"] if cfg.EVIDENCE.HEADS else [])]:
        ConditionedModel(cfg, model, method)


def test_the_full_recipe_is_the_zoo_model_plus_heads():
    name = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x.yaml"
    zoo, ours = zoo_config(name), load_config(REPO / "configs/mrcnn_caption.yaml")
    assert load_config(model=name).MODEL.WEIGHTS.endswith(
        ours.MODEL.WEIGHTS.removeprefix("detectron2://")
    )
    add_evidence_config(zoo)
    differing = {key for key in zoo.MODEL if zoo.MODEL[key] != ours.MODEL[key]}
    assert differing - {"DEVICE"} == {"META_ARCHITECTURE", "WEIGHTS"}


def test_overrides_are_read_as_people_type_them(new_cfg):
    cfg = new_cfg(
        *("SOLVER.BASE_LR", "1", "EVIDENCE.WEIGHTS.LR", "5e-6", "EVIDENCE.HEADS", "[tags]"),
        *("DATASETS.TEST", "one", "MODEL.MASK_ON", "false", "OUTPUT_DIR", "2024"),
    )
    assert (cfg.SOLVER.BASE_LR, cfg.EVIDENCE.WEIGHTS.LR, cfg.EVIDENCE.HEADS) == (
        1.0,
        5e-6,
        ["tags"],
    )
    assert (cfg.DATASETS.TEST, cfg.MODEL.MASK_ON, cfg.OUTPUT_DIR) == (("one",), False, "2024")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[int(x * 0.1 * 640) for x in range(5, 21)]", [int(x * 0.1 * 640) for x in range(5, 21)]),
        ("[round(x / 3) + x // 2 - 1 for x in (10, 20)]", [7, 16]),
    ],
)
def test_lists_of_sizes_are_worked_out(tmp_path, expression, expected):
    text = f'INPUT:\n  MIN_SIZE_TRAIN: !!python/object/apply:eval ["{expression}"]\n'
    (tmp_path / "own.yaml").write_text(text)
    assert list(load_config(tmp_path / "own.yaml").INPUT.MIN_SIZE_TRAIN) == expected


@pytest.mark.parametrize("device", ["mps", "cuda:1", "cuda", "cpu"])
def test_only_the_default_device_gives_way_to_the_cpu(device, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("ev_detectron.config.logger.handlers", [caplog.handler])
    cfg = zoo_config("Base-RCNN-FPN.yaml")
    cfg.MODEL.DEVICE = device
    add_evidence_config(cfg)
    assert {"cuda": "cpu"}.get(device, device) == cfg.MODEL.DEVICE
    assert ("MODEL.DEVICE is cpu" in caplog.text) == (device == "cuda")
    assert device == load_config(model="detr-coco", opts=["MODEL.DEVICE", device]).MODEL.DEVICE


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "xla", "meta", ""])
def test_a_device_that_is_not_there_is_refused(new_cfg, device):
    with pytest.raises(InputError, match=r"MODEL\.DEVICE .* Set it to cpu"):
        build_model(new_cfg("MODEL.DEVICE", device))


def test_a_users_config_can_extend_a_shipped_one(tmp_path):
    (tmp_path / "own.yaml").write_text("_BASE_: ev://configs/mrcnn_caption_tag.yaml\nSEED: 4\n")
    cfg = load_config(tmp_path / "own.yaml")
    assert (cfg.SEED, cfg.EVIDENCE.HEADS, cfg.MODEL.MASK_ON) == (
        4,
        ["caption", "tags", "presence"],
        True,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("EVIDENCE: {METHD: none}", r"own\.yaml: Unknown config key EVIDENCE\.METHD.*'METHOD'"),
        ("SOLVER: {MAX_ITER: many}", r"SOLVER\.MAX_ITER must be"),
        ("SOLVER: 3", "SOLVER is a group"),
        ("EVIDENCE: {FORMAT_VERSION: 2}", "format version 2"),
        ("SEED: !!python/object/apply:eval ['1']", "not a plain YAML config"),
        *(
            (f'SEED: !!python/object/apply:eval ["{code}"]', "not a plain YAML config")
            for code in (
                "[print(x) for x in range(3)]",
                "[x for x in range(999999)]",
                "[999999**999999 for x in [1]]",
                "[x / 0 for x in [1]]",
                "[x for x in 3]",
            )
        ),
        ("_BASE_: absent.yaml", r"absent\.yaml does not exist"),
        ("_BASE_: own.yaml", "its own _BASE_"),
        ("", "does not hold config keys"),
        ("just text", "does not hold config keys"),
    ],
)
def test_bad_configs_name_the_cause(tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "own.yaml")
