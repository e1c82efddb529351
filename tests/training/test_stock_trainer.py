"""Our meta-architectures under Detectron2's own trainer, mapper and `build_model`."""

import json
import uuid
from pathlib import Path

import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import DefaultTrainer
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from PIL import Image
from support import CLASS_NAMES, same_state, state_of

from ev_detectron import EvidenceTrainer, GraphTrainer, InputError, load_config
from ev_detectron.data import register_config_datasets

TERMS, FUNCTIONS = "CONSISTENCY.TERMS", "CONSISTENCY.FUNCTIONS"
MASK_TERMS = (TERMS, [["masks", "edges"], ["masks", "tags"]])
LEARNED = (TERMS, [["masks", "tags"]], f"{FUNCTIONS}.DEFAULT", "learned")
LEARNED += (f"{FUNCTIONS}.WIDTHS", [8, 8], f"{FUNCTIONS}.MAX_ITER", 1)


@pytest.fixture
def config(tiny_config, tmp_path):
    def make(*opts, stem="tiny"):
        short = ["DATASETS.TEST", [], "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", tmp_path]
        solver = ["SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR", "SOLVER.WARMUP_ITERS", 0]
        heads = ["EVIDENCE.HEADS", [] if stem == "tiny_dense" else ["tags"]]
        cfg = load_config(tiny_config.with_stem(stem), [*short, *solver, *heads, *opts])
        register_config_datasets(cfg)
        return cfg

    return make


def train(cfg):
    """The model before and after a `DefaultTrainer`'s run, and the last losses that it logged."""
    trainer = DefaultTrainer(cfg)
    trainer.resume_or_load(resume=False)
    before = state_of(trainer.model)
    trainer.train()
    logged = json.loads(Path(cfg.OUTPUT_DIR, "metrics.json").read_text().splitlines()[-1])
    return before, state_of(trainer.model), logged


def test_a_default_trainer_trains_masks_with_terms_and_keeps_frozen_layers(config):
    cfg = config(*MASK_TERMS, "EVIDENCE.TRAIN.FROZEN", ["backbone"])
    before, after, logged = train(cfg)
    for name in ("loss_perceptual_masks_to_edges", "loss_perceptual_masks_to_tags", "loss_tags"):
        assert logged[name] > 0
    changed = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"proposal_generator", "roi_heads", "evidence_heads"}
    assert after.keys() == build_model(config()).state_dict().keys()


def test_a_default_trainer_trains_label_maps_with_terms_and_a_second_output(config, tmp_path):
    terms = [["sem_seg", "tags"], {"PATH": ["sem_seg", "edges"], "LOSS": "triangle"}]
    opts = [TERMS, terms, "MODEL.DENSE", {"DOMAINS": ["edges"], "CHANNELS": 8}]
    cfg = config(*opts, "DATASETS.TRAIN", [name := uuid.uuid4().hex], stem="tiny_deeplab")
    records = DatasetCatalog.get("pixels_train")[:2]
    for index, record in enumerate(records):
        # Detectron2's mapper would read a palette's colours.
        with Image.open(record["sem_seg_file_name"]) as labels:
            Image.frombytes("L", labels.size, labels.tobytes()).save(tmp_path / f"{index}.png")
            record["width"], record["height"] = labels.size
        record["sem_seg_file_name"] = str(tmp_path / f"{index}.png")
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).stuff_classes = ["background", *CLASS_NAMES]
    logged = train(cfg)[2]
    for loss in ("perceptual_sem_seg_to_tags", "triangle_sem_seg_to_edges", "edges", "tags"):
        assert logged[f"loss_{loss}"] > 0


@pytest.mark.parametrize(
    ("stem", "terms"), [("tiny", MASK_TERMS[1]), ("tiny_deeplab", [["sem_seg", "edges"]])]
)
def test_stock_inputs_give_the_losses_and_gradients_of_our_own_trainer(config, stem, terms):
    cfg = config(TERMS, terms, stem=stem)
    ours = EvidenceTrainer(cfg)
    ours.resume_or_load(resume=False)
    stock = build_model(cfg).train()
    stock.load_state_dict(ours.evidence_model.state_dict())
    batch = next(iter(ours.data_loader))
    plain = [{k: v for k, v in x.items() if k not in ("domains", "evidence")} for x in batch]

    def step(model, inputs):
        torch.manual_seed(0)
        with EventStorage():
            losses = model(inputs)
        sum(losses.values()).backward()
        return losses, [weight.grad for weight in model.parameters()]

    found, expected = step(stock, plain), step(ours.model, batch)
    assert sum("_to_" in name and loss > 0 for name, loss in found[0].items()) == len(terms)
    torch.testing.assert_close(found, expected)


def test_a_learned_function_must_be_trained_first_and_then_stays_frozen(config, tmp_path):
    with pytest.raises(InputError, match=r"masks_to_tags, which is not trained.*--functions-only"):
        train(config(*LEARNED))
    GraphTrainer(config(*LEARNED), functions_only=True).train()
    path = tmp_path / "functions/model_final.pth"
    _, after, logged = train(config(*LEARNED, f"{FUNCTIONS}.WEIGHTS", path))
    assert logged["loss_perceptual_masks_to_tags"] > 0
    functions = {key: value for key, value in after.items() if key.startswith("cross_task.")}
    assert same_state(functions, torch.load(path)["model"])

    # Detectron2's checkpointer loads what fits of a function of another shape.
    wider = [f"{FUNCTIONS}.WIDTHS", [8, 16], "MODEL.WEIGHTS", tmp_path / "model_final.pth"]
    with pytest.raises(InputError, match="not trained"):
        train(config(*LEARNED, *wider))


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["MODEL.DENSE.DOMAINS", ["depth"]], "labels of depth, and the batch has none"),
        (["EVIDENCE.HEADS", ["caption"]], "caption head has no vocabulary"),
        (["EVIDENCE.TRAIN.FROZEN", ["backbon"]], "Did you mean 'backbone'"),
        ([TERMS, [["depth", "normals"]]], "needs a prediction of 'depth'"),
        (
            [*MASK_TERMS, "EVIDENCE.TRAIN.FROZEN", ["backbone", "roi_heads.mask_head"]],
            r"\['masks', 'edges'\] can train nothing",
        ),
    ],
)
def test_what_a_default_trainer_cannot_train_stops_it(config, tmp_path, opts, message):
    with pytest.raises(InputError, match=message):
        train(config(*opts))
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize("stem", ["tiny", "tiny_deeplab", "tiny_captioner"])
def test_evidence_fields_directly_on_a_training_input_train_the_heads(config, stem):
    heads = ["tags"] if stem == "tiny_captioner" else ["caption", "tags"]
    trainer = EvidenceTrainer(config("EVIDENCE.HEADS", heads, stem=stem))
    trainer.resume_or_load(resume=False)
    image = next(iter(trainer.data_loader))[0]["image"]
    tags, captions = {"tags": ["red box"], "counts": {"blue box": 0}}, {"captions": ["a red box"]}

    def losses(**fields):
        torch.manual_seed(0)
        with EventStorage():
            return trainer.model([{"image": image, **fields}] * 2)

    direct = losses(**tags, **captions)
    assert direct["loss_tags"] > 0 < direct["loss_caption"]
    # A captioner's captions are its labels.
    is_captioner = stem == "tiny_captioner"
    nested = {"evidence": tags, **captions} if is_captioner else {"evidence": tags | captions}
    assert direct == losses(**nested)
