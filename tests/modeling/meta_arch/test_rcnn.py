import pickle

import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from support import same_instances

from ev_detectron import Evidence, EvidencePredictor, EvidenceTrainer, InputError
from ev_detectron.data import load_records, register_config_datasets
from ev_detectron.data.mapper import InstanceTrainMapper
from ev_detectron.loading import load_model
from ev_detectron.runtime import Activations


@pytest.fixture
def zoo_cfg(trained_cfg, tmp_path):
    """A config whose weights are a stock model's, in the model zoo's format."""
    stock = build_model(trained_cfg("MODEL.META_ARCHITECTURE", "GeneralizedRCNN"))
    trained = load_model(trained_cfg()).state_dict()
    stock.load_state_dict({k: v for k, v in trained.items() if not k.startswith("evidence_heads.")})
    arrays = {key: value.numpy() for key, value in stock.state_dict().items()}
    content = {"model": arrays, "__author__": "Detectron2 Model Zoo"}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps(content, protocol=2))
    return lambda *opts: trained_cfg("MODEL.WEIGHTS", tmp_path / "zoo.pkl", *opts)


def test_a_zoo_checkpoint_predicts_as_the_stock_model_does(zoo_cfg, image):
    stock = DefaultPredictor(zoo_cfg("MODEL.META_ARCHITECTURE", "GeneralizedRCNN"))(image)
    assert len(stock["instances"]) > 0
    cfg = zoo_cfg("EVIDENCE.CPU_THREADS", 0, "EVIDENCE.PRECISION", "exact")
    assert same_instances(EvidencePredictor(cfg)(image), stock)


def test_heads_that_the_checkpoint_lacks_never_steer_a_prediction(zoo_cfg, image):
    with pytest.raises(InputError, match="no trained 'caption' head"):
        EvidencePredictor(zoo_cfg())(image, Evidence(captions=["a red box"]))
    pruned = EvidencePredictor(zoo_cfg("EVIDENCE.METHOD", "prune"))(
        image, {"absent_tags": ["red box"]}
    )
    assert 0 not in pruned["instances"].pred_classes


@pytest.fixture
def training(trained_cfg):
    cfg = trained_cfg("EVIDENCE.LOSS_WEIGHTS.caption", 0.5, "EVIDENCE.CAPTION_HEAD.DROPOUT", 0)
    register_config_datasets(cfg)
    model = load_model(cfg).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    mapper = InstanceTrainMapper(trained_cfg("INPUT.MIN_SIZE_TRAIN", [64]), model.classes)
    full = [mapper(record) for record in load_records("shapes_train")[1:3]]
    boxes = full[1]["instances"][:]
    boxes.remove("gt_masks")
    batches = {
        "boxes": {"image": full[1]["image"], "instances": boxes, "evidence": Evidence()},
        "masks": {
            "image": full[0]["image"],
            "instances": full[0]["instances"],
            "evidence": Evidence(),
        },
        "caption": {"image": full[1]["image"], "evidence": {"captions": ["a red box"]}},
        "tags": {"image": full[0]["image"], "evidence": {"tags": ["blue box"]}},
    }

    def losses(*kinds):
        torch.manual_seed(0)
        with EventStorage():
            return model([batches[kind] for kind in kinds])

    return model, losses


def test_each_image_of_a_mixed_batch_adds_only_to_its_own_losses(training):
    _, losses = training
    mixed = losses("caption", "masks", "tags")
    alone = {"loss_caption": losses("caption"), "loss_tags": losses("tags")}
    for name, value in mixed.items():
        assert value > 0
        torch.testing.assert_close(
            value, alone.get(name, losses("masks"))[name], atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize("kind", ["masks", "caption", "tags"])
def test_any_batch_reports_every_loss_and_reaches_every_parameter(training, kind):
    model, losses = training
    single = losses(kind)
    assert single.keys() == losses("caption", "masks", "tags").keys()
    sum(single.values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    if kind != "masks":
        assert [name for name, value in single.items() if value != 0] == [f"loss_{kind}"]


def test_an_image_with_only_boxes_trains_all_but_the_masks(training):
    model, losses = training
    alone = losses("boxes")
    assert alone["loss_mask"] == 0 < alone["loss_cls"]
    sum(alone.values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())

    mask_crops = []
    model.roi_heads.mask_head.register_forward_pre_hook(lambda _, args: mask_crops.append(args[1]))
    assert losses("boxes", "masks")["loss_mask"] > 0
    assert [len(regions) > 0 for regions in mask_crops[0]] == [False, True]


def test_loss_weights_scale_the_heads(training):
    model, losses = training
    weighted = losses("caption")["loss_caption"]
    model.evidence_heads.loss_weights["caption"] = 1.0
    torch.testing.assert_close(losses("caption")["loss_caption"], 2 * weighted)


def test_the_grid_leaves_out_batch_padding(trained_cfg):
    model = load_model(trained_cfg())
    inputs = [{"image": torch.zeros(3, 32, 64)}, {"image": torch.zeros(3, 64, 32)}]
    feature = torch.zeros(2, 1, 8, 8)
    feature[0, :, :4], feature[1, :, :, :4] = 1, 1
    assert (Activations(model.graph(), {"inputs": inputs, "p3": feature})["grid"] == 1).all()


def test_presence_is_the_best_regions_log_odds_and_spares_the_background(trained_cfg):
    logits = torch.tensor([[1.0, 0, 5, 2], [3, -4, 0, 1]], requires_grad=True)
    known = {"proposals": [range(2), range(0)], "box_logits": logits}
    presence = Activations(load_model(trained_cfg()).graph(), known, differentiable=True)[
        "presence"
    ]
    assert presence.tolist() == [[2, -2, 3], [-20] * 3]
    presence.sum().backward()
    assert logits.grad.tolist() == [[0, 1, 1, 0], [1, 0, 0, 0]]


def test_in_training_presence_has_its_true_gradient(trained_cfg):
    logits = torch.tensor([[1.0, 0, 5, 2]], requires_grad=True)
    known = {"proposals": [range(1)], "box_logits": logits}
    graph = load_model(trained_cfg()).train().graph()
    Activations(graph, known, differentiable=True)["presence"].sum().backward()
    assert logits.grad.tolist() == [[1, 1, 1, -3]]


def test_a_cascade_trains_heads_and_takes_their_evidence(new_cfg, image):
    cascade = ["MODEL.ROI_HEADS.NAME", "CascadeROIHeads", "DATASETS.TEST", []]
    cfg = new_cfg(*cascade, "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", True)
    EvidenceTrainer(cfg).train()
    cfg.MODEL.WEIGHTS = f"{cfg.OUTPUT_DIR}/model_final.pth"
    predictor = EvidencePredictor(cfg)
    assert not same_instances(predictor(image, {"tags": ["red box"]}), predictor(image))


def test_a_detector_without_an_rpn_is_refused(new_cfg):
    with pytest.raises(InputError, match="needs an RPN"):
        build_model(new_cfg("MODEL.PROPOSAL_GENERATOR.NAME", "PrecomputedProposals"))
