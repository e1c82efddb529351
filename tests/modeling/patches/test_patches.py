import pytest
import torch
from colours import PATCHES, make_learning_quick
from detectron2.data.detection_utils import read_image
from torch.nn import functional as F

from ev_detectron import EvidencePredictor, EvidenceTrainer, load_config
from ev_detectron.modeling import BeliefSet
from ev_detectron.modeling.patches.corrector import Corrector
from ev_detectron.modeling.patches.head import PatchHead
from ev_detectron.modeling.patches.losses import Targets, head_losses
from ev_detectron.modeling.patches.reader import CHANNELS, TOP_CHANNELS, PatchView, box_features


def random_view(device="cpu"):
    torch.manual_seed(0)
    return PatchView(torch.randn(3, 35, 56).to(device), torch.randn(CHANNELS, 5, 8).to(device))


def test_a_boxs_features_are_the_mean_of_its_pixels_patches():
    patches = random_view().patches
    fine = patches[-TOP_CHANNELS:].repeat_interleave(10, 1).repeat_interleave(10, 2)
    (found,) = box_features(patches, torch.tensor([[13 / 80, 4 / 50, 47 / 80, 29 / 50]]))
    assert torch.allclose(found, F.normalize(fine[:, 4:29, 13:47].mean((1, 2)), dim=0), atol=1e-5)


@pytest.mark.parametrize("sigmoid", [False, True])
def test_a_corrector_changes_only_the_regions_near_a_landmark(sigmoid):
    patches, logits = random_view().patches, torch.randn(2, 3 + (not sigmoid))
    boxes = torch.tensor([[0, 0, 0.25, 0.4], [0.5, 0.6, 1, 1]])
    beliefs, corrector = BeliefSet("", {0: 0, 1: 1, 2: 2}, sigmoid=sigmoid), Corrector(1, 4)
    corrector.landmarks = box_features(patches, boxes[:1])
    assert torch.allclose(
        corrector.correct_regions(beliefs, logits, boxes, patches), logits, atol=1e-5
    )
    corrector.weights[0, 2] = 20
    corrected = corrector.correct_regions(beliefs, logits, boxes, patches)
    assert torch.equal(corrected[1], logits[1]) and corrected[0, :3].argmax() == 2
    corrector.protected[0], logits[0, 0] = 1, 30
    assert torch.allclose(
        corrector.correct_regions(beliefs, logits, boxes, patches)[0], logits[0], atol=0.01
    )
    logits[0, 0] = corrector.protected[0] = 0
    corrected = corrector.correct_regions(beliefs, logits, boxes, patches)
    # Whether the region is an object at all has a weight of its own.
    before, after = (beliefs.against_background(x)[0].logsumexp(dim=0) for x in (logits, corrected))
    assert torch.allclose(before, after, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_class_that_is_known_nowhere_gets_no_gradient(device):
    head, known = PatchHead(2).to(device), torch.zeros(2, 5, 8, dtype=torch.bool)
    known[0] = True
    labels = torch.tensor([[0.1, 0.2, 0.5, 0.9]]), torch.tensor([0]), torch.ones(1), known
    targets = Targets(*(part.to(device) for part in labels))
    sum(head_losses(head, random_view(device), targets).values()).backward()
    for layer in (head.cls_score, head.close_up.cls_score):
        assert layer.weight.grad[0].any() and not layer.weight.grad[1].any()


def test_a_head_with_fewer_classes_scores_them_as_before():
    head, view = PatchHead(3).eval(), random_view()
    head.prototypes.normal_()
    logits = [
        h.by_patch(view, h.standardized(view.patches))[0]
        for h in (head, head.with_classes([2, -1]))
    ]
    assert torch.allclose(logits[0][:, 2], logits[1][:, 0], atol=1e-4)


def test_the_detector_trains_from_a_config(tiny_config, tmp_path, monkeypatch):
    make_learning_quick(monkeypatch.setattr)
    data = load_config(tiny_config).EVIDENCE.DATASETS
    opts = ["EVIDENCE.DATASETS", data, "DATASETS.TRAIN", ["shapes_train"], "DATASETS.TEST", []]
    opts += [
        "MODEL.ROI_HEADS.NUM_CLASSES",
        3,
        "MODEL.PATCHES.COUNT",
        PATCHES,
        "MODEL.DEVICE",
        "cpu",
    ]
    opts += ["SOLVER.MAX_ITER", 60, "SOLVER.WARMUP_ITERS", 5, "OUTPUT_DIR", tmp_path]
    cfg = load_config("ev://configs/cpu/patch_detector.yaml", opts)
    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
    cfg.MODEL.WEIGHTS = str(tmp_path / "model_final.pth")
    photo = read_image(str(tiny_config.parent / "images/test_1.png"), "BGR")
    found = EvidencePredictor(cfg)(photo)["instances"]
    x, y = found.pred_boxes.get_centers()[0].long().tolist()
    assert photo[y, x, 2 - found.pred_classes[0]] == 230
