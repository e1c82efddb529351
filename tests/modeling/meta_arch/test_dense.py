import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ev_detectron import EvidenceTrainer, InputError, Maps
from ev_detectron.loading.models import build_model
from ev_detectron.modeling.stages.pasted_masks import paste_on_grid

ALL = ["rgb", "depth", "normals", "curvature", "reshading", "occlusion_edges", "texture_edges"]
ALL += ["keypoints2d", "keypoints3d", "sem_seg", "edges"]
ALONE = ("CONSISTENCY.TERMS", [], "CONSISTENCY.ENERGY.PATHS", [], "MODEL.WEIGHTS", "")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("network", ["heads", "unet", "blind"])
def test_every_network_trains_every_domain_and_predicts_at_any_size(dense, network, shared):
    options = {"DOMAINS": ALL, "NETWORK": network, "SHARED_ENCODER": shared, "CHANNELS": 8}
    trainer = EvidenceTrainer(dense.cfg(*ALONE, "MODEL.DENSE", options))
    model = trainer.evidence_model
    losses = model(next(iter(trainer.data_loader)))
    assert list(losses) == [f"loss_{name}" for name in ALL]
    assert all(0 < loss < 10 for loss in losses.values())
    sum(losses.values()).backward()
    assert [name for name, value in model.named_parameters() if value.grad is None] == []
    assert len(model.dense_heads.encoders) == (1 if shared else len(ALL))

    for height, width in [(37, 53), (1, 1)]:
        (output,) = model.eval()(
            [{"image": torch.rand(3, height, width), "height": 20, "width": 30}]
        )
        assert [len(output[name]) for name in ALL] == [3, 1, 3, 2, 1, 1, 1, 1, 1, 4, 1]
        assert {values.shape[1:] for values in output.values()} == {(20, 30)}
        assert output["depth"].min() > 0
        torch.testing.assert_close(output["normals"].norm(dim=0), torch.ones(20, 30))


def test_the_papers_unet_has_seven_levels_and_the_blind_guess_does_not_look(dense, new_cfg):
    defaults = {key: new_cfg().MODEL.DENSE[key] for key in ("UNET_WIDTHS", "UNET_CONVS")}
    unet = build_model(dense.cfg(*ALONE, "MODEL.DENSE", {**defaults, "DOMAINS": ["depth"]}))
    levels = unet.dense_heads.encoders["depth"](torch.rand(1, 3, 64, 64))
    assert [tuple(level.shape[1:3]) for level in levels] == [(16 << n, 64 >> n) for n in range(7)]
    blind = build_model(dense.cfg(*ALONE, "MODEL.DENSE.NETWORK", "blind")).eval()
    first, second = blind([{"image": 255 * torch.rand(3, 32, 32)} for _ in range(2)])
    assert torch.equal(first["depth"], second["depth"])


def test_it_has_learnt_that_the_boxes_stand_before_the_wall(dense, image):
    output = dense.predictor()(image)
    box = torch.from_numpy(image.max(axis=2) > 200)
    assert output["depth"][0, box].median() < 0.85 * output["depth"][0, ~box].median()


def test_its_labels_take_evidence_and_its_depth_stays(dense, image):
    predictor = dense.predictor("EVIDENCE.METHOD", "prune")
    plain = predictor(image)
    name = predictor.class_names[int(plain["sem_seg"].argmax(dim=0).max())]
    pruned = predictor(image, {"absent_tags": [name]})
    assert predictor.class_names.index(name) not in pruned["sem_seg"].argmax(dim=0)
    assert torch.equal(pruned["depth"], plain["depth"])


def test_pairs_of_image_and_depth_are_enough(dense, image_folder, image):
    folders = {
        "IMAGES": str(image_folder),
        "DOMAINS": {"Depth": str(image_folder.parent / "depth")},
    }
    opts = [*ALONE, "CONSISTENCY.TERMS", [["depth", "normals", "curvature"]]]
    opts += ["MODEL.DENSE", {"DOMAINS": ["depth"], "NUM_CLASSES": 0}]
    opts += [
        "EVIDENCE.DATASETS.pairs",
        folders,
        "DATASETS",
        {"TRAIN": ["pairs"], "TEST": ["pairs"]},
    ]
    assert dense.cli("train", opts=opts) is None
    predictor = dense.predictor(*opts, "MODEL.WEIGHTS", dense.output_dir / "model_final.pth")
    assert predictor(image, {"captions": ["a red box"]})["conditioning"] == "unused"
    with pytest.raises(InputError):
        predictor(image, {"tags": ["red box"]})


def test_pasting_is_the_mean_of_a_finely_drawn_mask():
    mask = torch.rand(1, 4, 4, generator=torch.Generator().manual_seed(0))
    fine = torch.zeros(1, 1, 60, 80)
    fine[..., 5:45, 13:33] = mask.repeat_interleave(10, dim=1).repeat_interleave(5, dim=2)
    masks, boxes = [mask, mask[:0]], [torch.tensor([[1.3, 0.5, 3.3, 4.5]]), torch.zeros(0, 4)]
    frame = Maps.of(torch.zeros(2, 0, 6, 8))
    pasted = paste_on_grid(frame, masks, boxes, [torch.ones(1, 3), torch.ones(0, 3)]).values
    np.testing.assert_allclose(pasted[:1], F.avg_pool2d(fine, 10), atol=1e-5)
    assert not pasted[1].any()


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(dense, image):
    cpu, gpu = dense.predictor(), dense.predictor("MODEL.DEVICE", "cuda")
    torch.testing.assert_close(gpu(image)["depth"].cpu(), cpu(image)["depth"], atol=0.02, rtol=0)
    expected = cpu.energy(image)["inconsistency"]
    assert gpu.energy(image)["inconsistency"] == pytest.approx(expected, rel=0.02)
