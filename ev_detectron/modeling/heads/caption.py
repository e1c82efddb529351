"""The caption head: how likely a caption is, given the image."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import InputError
from ...evidence import ClassNames, Evidence, ResolvedEvidence
from .base import EVIDENCE_HEAD_REGISTRY, EvidenceHead, feature_shape
from .beam_search import beam_search
from .decoders import ClassDecoder, GridDecoder
from .vocabulary import END, UNKNOWN, Vocabulary, split_words


@EVIDENCE_HEAD_REGISTRY.register()
class CaptionHead(EvidenceHead):
    """Show, Attend and Tell. It attends to the grid's locations, or on presence to the classes."""

    name = "caption"

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        channels: int,
        vocab_size: int,
        min_word_count: int,
        max_words: int,
        embed_dim: int,
        hidden_dim: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.min_word_count = min_word_count
        self.max_words = max_words
        self.vocabulary = Vocabulary(vocab_size)
        decoder = ClassDecoder if in_feature == "presence" else GridDecoder
        self.decoder: ClassDecoder | GridDecoder = decoder(
            channels=channels,
            vocab_size=vocab_size,
            embed_dim=embed_dim,
            hidden_dim=hidden_dim,
            dropout=dropout,
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        options = {key.lower(): value for key, value in cfg.EVIDENCE.CAPTION_HEAD.items()}
        shape = feature_shape(
            input_shape, options["in_feature"], key="EVIDENCE.CAPTION_HEAD.IN_FEATURE"
        )
        return {**options, "channels": shape.channels}

    def prepare(self, training_evidence: Iterable[Evidence], classes: ClassNames) -> None:
        """Build the vocabulary, and tie each class to the words of its name."""
        captions = [caption for evidence in training_evidence for caption in evidence.captions]
        names = [split_words(name) for name in classes.names]
        # Even a class that few training captions name can be grounded through its own name.
        grounded = isinstance(self.decoder, ClassDecoder)
        always = [word for name in names for word in name] if grounded else []
        self.vocabulary.fit(captions, self.min_word_count, always)
        if captions and not any(set(self.vocabulary.encode(text)) - {UNKNOWN} for text in captions):
            raise InputError(
                f"No word occurs {self.min_word_count} times in the training captions. Lower "
                "EVIDENCE.CAPTION_HEAD.MIN_WORD_COUNT."
            )
        if isinstance(self.decoder, ClassDecoder):
            for index, name in enumerate(names):
                forms = " ".join(word + ending for word in name for ending in ("", "s", "es"))
                self.decoder.associate(index, list(set(self.vocabulary.encode(forms)) - {UNKNOWN}))

    def target(self, evidence: Evidence, classes: ClassNames) -> list[list[int]] | None:
        """Each caption's word indices. A caption with no known word says nothing to this head."""
        captions = [self.vocabulary.encode(text)[: self.max_words] for text in evidence.captions]
        if self.has_weights:
            captions = [words for words in captions if set(words) - {UNKNOWN}]
        return captions or None

    def training_target(self, evidence: Evidence, classes: ClassNames) -> list[list[int]] | None:
        if evidence.captions and self.vocabulary.is_empty:
            raise InputError(
                "The caption head has no vocabulary, so it would learn nothing from captions. "
                "EvidenceTrainer builds one. For another trainer, start from weights that have the "
                "head, or call its `prepare` with the training evidence."
            )
        return self.target(evidence, classes)

    def loss(self, features: Tensor, targets: list[list[list[int]]]) -> Tensor:
        """The negative log-likelihood of a caption, averaged over each image's captions."""
        image_rows = [row for row, captions in enumerate(targets) for _ in captions]
        sequences = [torch.tensor([END, *words, END]) for captions in targets for words in captions]
        padded = pad_sequence(sequences, batch_first=True, padding_value=-1).to(features.device)
        words = padded.clamp(min=0)
        by_word = self.decoder(
            features[image_rows], words[:, :-1], words[:, 1:], len(self.vocabulary)
        )
        by_caption = by_word.masked_fill(padded[:, 1:] < 0, 0).sum(dim=1)
        weights = by_caption.new_tensor([1 / len(targets[row]) for row in image_rows])
        return -(by_caption * weights).sum() / len(targets)

    def trusted_loss(
        self,
        features: Tensor,
        target: list[list[int]],
        evidence: ResolvedEvidence,
        trust: Mapping[int, float],
    ) -> Tensor:
        """Captions weigh as much as the least likely of their claims."""
        mentioned = [index for index, claim in evidence.claims.items() if claim.mentioned]
        weight = min((trust.get(index, 1.0) for index in mentioned), default=1.0)
        return weight * self.loss(features, [target])

    def generate(
        self, features: Tensor, beam_width: int, distinct_pairs: bool
    ) -> tuple[str, float]:
        """The likeliest caption for one image's features, and its log-probability."""
        words = self.vocabulary.words
        indices, score = beam_search(
            self.decoder,
            features,
            num_words=len(words),
            width=beam_width,
            max_words=self.max_words,
            distinct_pairs=distinct_pairs,
        )
        return " ".join(words[index] for index in indices), score
