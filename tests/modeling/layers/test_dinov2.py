"""The DINOv2 backbone with its real weights, which come from Hugging Face."""

import pytest
import torch
from support import REPO
from torch.nn import functional as F
from transformers import AutoModel

from ev_detectron import InputError, load_config
from ev_detectron.loading import EvidenceCheckpointer
from ev_detectron.loading.models import build_model


def load(*opts):
    cfg = load_config(REPO / "configs/cpu/deeplab_voc.yaml", ["MODEL.DEVICE", "cpu", *opts])
    model = build_model(cfg).eval()
    EvidenceCheckpointer(model).load(cfg.MODEL.WEIGHTS)
    return model


@torch.no_grad()
def test_its_features_are_those_of_the_published_model():
    backbone = load("MODEL.DINOV2.EARLY_BLOCKS", [3, 12], "MODEL.DINOV2.LATE_POOLING", 2).backbone
    published = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    # At the size that it was trained on, neither library interpolates the position embeddings.
    pixels = torch.randn(1, 3, 518, 518, generator=torch.Generator().manual_seed(0))
    states = published(pixels, output_hidden_states=True).hidden_states
    third, last = (published.layernorm(states[b])[:, 1:].mT.unflatten(2, (37, 37)) for b in (3, 12))
    features = backbone(pixels)
    torch.testing.assert_close(features["early"], torch.cat([third, last], 1), atol=5e-3, rtol=0)
    torch.testing.assert_close(features["late"], F.avg_pool2d(last, 2), atol=5e-3, rtol=0)


def test_it_is_refused_where_it_would_give_wrong_features():
    with pytest.raises(InputError, match=r"INPUT\.FORMAT RGB"):
        load("INPUT.FORMAT", "BGR")
