"""Scoring captions. BLEU-4 and CIDEr are pycocoevalcap's, without its Java parts."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from detectron2.config import CfgNode
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider

from ...modeling.heads.vocabulary import split_words
from ...outputs.base import Result
from .base import MeanScores, Measure, Scores, Scoring

if TYPE_CHECKING:
    from ..evaluation_set import EvaluationSet


def _tokenized(caption: str) -> str:
    return " ".join(split_words(caption))


class BleuScores(Scores):
    """Corpus BLEU-4. Each image's n-gram counts are kept, so that resamples only add them up."""

    def __init__(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        cooked = [
            cook_test(caption, cook_refs(truths), eff="closest")
            for caption, truths in zip(captions, references, strict=True)
        ]
        self._counts = [
            np.array([image[key] for image in cooked])
            for key in ("correct", "guess", "testlen", "reflen")
        ]

    def resampled(self, counts: np.ndarray) -> np.ndarray:
        matched, ngrams, length, reference_length = (counts @ part for part in self._counts)
        precision = (matched / np.maximum(ngrams, 1)).prod(axis=1) ** 0.25
        return 100 * precision * np.exp(np.minimum(1 - reference_length / np.maximum(length, 1), 0))

    def details(self) -> dict[str, Any]:
        return {"words": float(self._counts[2].mean())}


class CiderScores(MeanScores):
    """The mean of each image's CIDEr. Resamples keep the word weights of the whole set."""

    def __init__(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        candidates = {row: [caption] for row, caption in enumerate(captions)}
        super().__init__(100 * Cider().compute_score(dict(enumerate(references)), candidates)[1])


class CaptionScoring(Scoring):
    """BLEU-4 and CIDEr, against all of an image's captions."""

    measures = (
        Measure("bleu4", "BLEU4", "BLEU4", "outputs"),
        Measure("cider", "CIDEr", "CIDEr", "outputs"),
    )
    tuning_measure = measures[0]

    def __init__(self, cfg: CfgNode, data: "EvaluationSet") -> None:
        super().__init__(cfg, data)
        self._references = {
            record["image_id"]: [_tokenized(caption) for caption in record["references"]]
            for record in data.labelled
        }

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        return [{"image_id": inputs["image_id"], "caption": output["caption"]}]

    def scores(self, results: list[Result], measure: Measure, *, details: bool = True) -> Scores:
        by_image = {result["image_id"]: result["caption"] for result in results}
        captions = [_tokenized(by_image[image_id]) for image_id in self._references]
        references = list(self._references.values())
        if measure.task == "bleu4":
            return BleuScores(captions, references)
        return CiderScores(captions, references)

    def write_files(self, results: list[Result], output_dir: Path) -> dict[str, Any]:
        (output_dir / "coco_captions_results.json").write_text(json.dumps(results))
        if not self._references:
            return {}
        once = np.ones((1, len(self._references)))
        scores = {m.name: self.scores(results, m).resampled(once).item() for m in self.measures}
        return {"caption": scores}
