import pytest
import torch
from skimage import data
from stock_models import SMALL, as_opts
from support import REPO, state_of
from torchvision.ops import box_convert
from transformers import DetrForObjectDetection

from ev_detectron import EvidencePredictor, EvidenceTrainer, load_config


def test_logits_and_boxes_are_those_of_transformers():
    opts = ["INPUT.MIN_SIZE_TEST", 224, "EVIDENCE.PRECISION", "float32"]
    predictor = EvidencePredictor.from_model("detr-coco", opts=opts)
    ours = predictor.encode(data.astronaut()[:256, :, ::-1])
    with torch.no_grad():
        reference = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
        theirs = reference(ours["pixels"].cpu())
    columns = [*predictor.model.classes.category_ids, -1]
    torch.testing.assert_close(
        ours["query_logits"].cpu(), theirs.logits[0, :, columns], atol=0.01, rtol=0
    )
    corners = box_convert(theirs.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1)
    expected = corners * torch.tensor([448, 224, 448, 224])
    torch.testing.assert_close(ours["query_boxes"][0].tensor.cpu(), expected, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("config", "opts", "expected"),
    [
        ("cpu/detr", [], {"backbone", "mask_head"}),
        ("ready/detr-coco", [], {"backbone", "mask_head", "decoder", "cls_score", "bbox_pred"}),
        ("ready/detr-coco", ["MODEL.MASK_ON", False], {"decoder", "cls_score", "bbox_pred"}),
    ],
)
def test_the_recipe_trains_masks_and_the_ready_config_the_detector_too(
    new_cfg, tmp_path, config, opts, expected
):
    sets = [
        "EVIDENCE.DATASETS",
        dict(new_cfg().EVIDENCE.DATASETS),
        "DATASETS.TRAIN",
        ["shapes_train"],
    ]
    short = ["DATASETS.TEST", [], "SOLVER.MAX_ITER", 3, "SOLVER.WARMUP_ITERS", 1]
    short += ["SOLVER.WEIGHT_DECAY", 0, "SOLVER.AMP.ENABLED", False]
    small = [*as_opts(SMALL), "MODEL.FPN.OUT_CHANNELS", 32, "MODEL.ROI_MASK_HEAD.CONV_DIM", 32]
    files = ["MODEL.WEIGHTS", "", "OUTPUT_DIR", tmp_path, "INPUT.MIN_SIZE_TRAIN", [64]]
    trainer = EvidenceTrainer(
        load_config(REPO / f"configs/{config}.yaml", [*sets, *short, *small, *files, *opts])
    )
    before = state_of(trainer.evidence_model)
    trainer.train()
    after = state_of(trainer.evidence_model)
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert {key.split(".")[0] for key in moved} == expected
    assert not any(key.startswith("backbone.bottom_up") for key in moved)
    groups = trainer.optimizer.param_groups
    rates = {weight: group["initial_lr"] for group in groups for weight in group["params"]}
    model = trainer.evidence_model
    if "cls_score" in expected:
        assert rates[model.cls_score.weight] == pytest.approx(10 * rates[model.bbox_pred[0].weight])
