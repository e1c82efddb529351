"""The paper's multi-modal baseline: a network that takes the evidence as an input."""

import os
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ...errors import InputError, first_line
from ...evidence import ClassNames, Evidence, ResolvedEvidence
from ...paths import split_revision
from ...runtime import Stage

# The graph's value that holds each image's evidence as a vector. Zeros stand for none.
EVIDENCE_INPUT = "evidence_input"


class EvidenceFusion(nn.Module):
    """Appends a vector to each location of a map. A 1x1 convolution restores the channels.

    The convolution is split into its two blocks, and starts as the identity.
    """

    def __init__(self, *, channels: Mapping[str, int], length: int) -> None:
        super().__init__()
        self.length = length
        self.from_map = nn.ModuleDict({n: nn.Conv2d(c, c, 1) for n, c in channels.items()})
        self.from_vector = nn.ModuleDict(
            {n: nn.Linear(length, c, bias=False) for n, c in channels.items()}
        )
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def vector(self, evidence: Evidence, classes: ClassNames) -> Tensor:
        """One image's evidence as a (length,) vector."""
        raise NotImplementedError

    def stages(self, fused_names: Mapping[str, str], classes: ClassNames) -> list[Stage]:
        """From each map named by a key of `fused_names` to the value that it maps to."""
        return [
            Stage(["inputs"], EVIDENCE_INPUT, partial(self._vectors, classes)),
            *(
                Stage([name, EVIDENCE_INPUT], fused, partial(self, name), [self])
                for name, fused in fused_names.items()
            ),
        ]

    def forward(self, name: str, feature: Tensor, vectors: Tensor) -> Tensor:
        """The (N, C, H, W) map `name`, fused with (N, length) vectors."""
        shift = self.from_vector[name](vectors)[..., None, None]
        return feature + self.from_map[name](feature) + shift

    def _vectors(self, classes: ClassNames, inputs: list[dict[str, Any]]) -> Tensor:
        vectors = [
            self.vector(Evidence.parse(record.get("evidence")), classes) for record in inputs
        ]
        return torch.stack(vectors).to(next(self.parameters()).device)


class TagFusion(EvidenceFusion):
    """1 for a present class, -1 for an absent one, and 0 for an unknown one."""

    def vector(self, evidence: Evidence, classes: ClassNames) -> Tensor:
        tags = ResolvedEvidence.of(evidence, classes).known_tags
        present, absent = (list(known - classes.background) for known in tags)
        vector = torch.zeros(self.length)
        vector[present], vector[absent] = 1, -1
        return vector


class CaptionFusion(EvidenceFusion):
    """The captions' mean embedding by a pretrained sentence model, which stays frozen."""

    def __init__(self, *, sentence_model: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sentence_model = sentence_model

    def vector(self, evidence: Evidence, classes: ClassNames) -> Tensor:
        if not evidence.captions:
            return torch.zeros(self.length)
        vector = torch.stack([_embed(self.sentence_model, c) for c in evidence.captions]).mean(0)
        if len(vector) != self.length:
            raise InputError(
                f"EVIDENCE.MULTIMODAL.SENTENCE_DIM must be {len(vector)} for {self.sentence_model}."
            )
        return vector


@cache
def _sentence_model(name: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    source, revision = (name, "main") if os.path.isdir(name) else split_revision(name)
    try:
        # Loading draws random numbers, which would shift the training step that it happens in.
        with torch.random.fork_rng(devices=[]):
            tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
            return tokenizer, AutoModel.from_pretrained(source, revision=revision).eval()
    except (OSError, ValueError) as error:
        reason = first_line(error)
        raise InputError(f"Cannot load EVIDENCE.MULTIMODAL.SENTENCE_MODEL: {reason}") from None


@lru_cache(maxsize=10_000)
def _embed(name: str, caption: str) -> Tensor:
    tokenizer, model = _sentence_model(name)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        tokens = model(**tokenizer(caption, truncation=True, return_tensors="pt"))
    return nn.functional.normalize(tokens.last_hidden_state[0].mean(dim=0), dim=0)


def build_fusion(
    cfg: CfgNode, maps: Mapping[str, ShapeSpec], num_classes: int
) -> EvidenceFusion | None:
    """The fusion of `EVIDENCE.MULTIMODAL` for these maps, or None if that is off."""
    options = cfg.EVIDENCE.MULTIMODAL
    channels = {name: shape.channels for name, shape in maps.items()}
    if options.INPUT == "tags":
        return TagFusion(channels=channels, length=num_classes)
    if options.INPUT == "caption":
        return CaptionFusion(
            channels=channels, length=options.SENTENCE_DIM, sentence_model=options.SENTENCE_MODEL
        )
    if options.INPUT:
        raise InputError(f"EVIDENCE.MULTIMODAL.INPUT must be tags or caption: '{options.INPUT}'.")
    return None
