"""How likely each claim is to be true, given its reliability and what the model believes."""

from collections.abc import Mapping

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ...evidence import Claim
from ...modeling import BeliefSet, EvidenceModel
from ...runtime import Activations
from ..method import claims_by_set
from ..posterior.likelihoods import Reliabilities
from ..posterior.pixels import class_leads
from ..regions import class_log_odds, distinct_objects


class ClaimTrust:
    """Bayes' rule for each claim, with the reliabilities of `EVIDENCE.POSTERIOR`."""

    def __init__(self, cfg: CfgNode, model: EvidenceModel, bias: float = 0.0) -> None:
        """`bias` is added to the log-odds that a claim of presence is true."""
        self._model, self._bias, options = model, bias, cfg.EVIDENCE.POSTERIOR
        self._reliabilities = Reliabilities(options, model.classes)
        self._slope, self._midpoint = options.SLOPE, options.MIDPOINT

    def __call__(self, activations: Activations, claims: Mapping[int, Claim]) -> dict[int, float]:
        """By class index, the probability that the claim is true."""
        trust: dict[int, float] = {}
        for beliefs, relevant in claims_by_set(self._model, claims):
            if beliefs.augmented or not len(activations[beliefs.name]):
                continue
            columns = [beliefs.columns[index] for index in relevant]
            prior = self._log_odds_present(activations, beliefs, columns)
            likelihoods = [
                self._reliabilities.likelihood(index, claim, of_objects=not beliefs.dense)
                for index, claim in relevant.items()
            ]
            posterior = prior + prior.new_tensor([claim.log_ratio for claim in likelihoods])
            present = prior.new_tensor([claim.present for claim in likelihoods], dtype=torch.bool)
            chances = torch.where(present, posterior + self._bias, -posterior).sigmoid()
            trust |= zip(relevant, chances.tolist(), strict=True)
        return trust

    def _log_odds_present(
        self, activations: Activations, beliefs: BeliefSet, columns: list[int]
    ) -> Tensor:
        """(columns,): the model's log-odds that each class is somewhere in the image."""
        logits = activations[beliefs.name]
        if beliefs.dense:
            return self._slope * (class_leads(logits)[columns] - self._midpoint)
        log_odds = class_log_odds(beliefs, logits, columns)
        boxes = activations[beliefs.boxes] if beliefs.boxes else None
        objects = distinct_objects(log_odds, boxes, columns)
        of_objects = log_odds.T.gather(1, objects.regions)
        log_none = (F.logsigmoid(-of_objects) * objects.is_object).sum(dim=1)
        return torch.log(-log_none.expm1()) - log_none
