"""How much each claim tells, from the reliabilities of `EVIDENCE.POSTERIOR`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...errors import InputError
from ...evidence import Claim, ClassNames
from ...evidence.text.words import fold
from ...modeling.protocol import RULED_OUT

_KEY = "EVIDENCE.POSTERIOR"
# Certainty that a class is there must still leave the logits of several such classes in order.
_MOST_LOG_RATIO = 20.0


class Likelihood(NamedTuple):
    """One class's evidence, in log-odds.

    Attributes:
        log_ratio: log R, for the class having any object. It is negative for an absent class.
        tagged, counted: see `Claim`.
        least: how many objects it has at least.
        shortfall, excess: the cost of each further object under `least`, and of each over it.
        boost: a shift of its logit in each distinct object, for one that fills the image.
    """

    present: bool
    log_ratio: float
    tagged: bool = False
    least: int = 1
    shortfall: float = 0.0
    excess: float = 0.0
    boost: float = 0.0
    counted: bool = False

    @property
    def constrains_count(self) -> bool:
        """Whether it says more about the number of objects than that there is one."""
        return self.least > 1 or self.excess > 0

    @property
    def is_informative(self) -> bool:
        """Whether it changes any belief."""
        return bool(self.log_ratio or self.boost or self.constrains_count)

    def of_counts(self, numbers: Tensor) -> Tensor:
        """log L for each number of objects."""
        # Beyond the largest number, a count would only cost precision.
        least = min(self.least, len(numbers))
        missing, extra = (least - numbers.clamp(min=1)).clamp(min=0), (numbers - least).clamp(min=0)
        none = (numbers == 0).to(numbers)
        return -self.log_ratio * none - self.shortfall * missing - self.excess * extra


class Reliabilities:
    """How often each kind of evidence is right, as `EVIDENCE.POSTERIOR` says."""

    def __init__(self, options: CfgNode, classes: ClassNames) -> None:
        self._present, self._absent, self._denial, self._number, mention = (
            _log_odds(options[name], name)
            for name in ("PRESENT", "ABSENT", "DENIAL", "NUMBER", "MENTION")
        )
        # A config that is reused for other classes may list names that the model lacks.
        by_class = {
            fold(str(name)): _log_odds(reliability, f"MENTION_BY_CLASS.{name}")
            for name, reliability in options.MENTION_BY_CLASS.items()
        }
        self._mention = [by_class.get(fold(name), mention) for name in classes.names]
        self._boost = options.MENTION_BOOST
        self._missed = -math.log(options.MISSED) if options.MISSED else _MOST_LOG_RATIO

    def likelihood(self, index: int, claim: Claim, *, of_objects: bool = True) -> Likelihood:
        """The likelihood of a claim about the class `index`.

        Args:
            of_objects: false for pixels, of which a count says no more than a tag.
        """
        if not claim.present:
            log_odds = self._absent if claim.tagged else self._denial
            return Likelihood(False, claim.certainty * max(-log_odds, RULED_OUT), claim.tagged)
        sources = [self._present] if claim.tagged else []
        if claim.mentioned:
            sources.append(self._mention[index])
        # A true number falls short too, wherever the model has no candidate for an object.
        shortfall = min(self._present if claim.counted else self._number, self._missed)
        log_ratio = max(sources) + (shortfall if claim.counted and of_objects else 0)
        return Likelihood(
            present=True,
            log_ratio=claim.certainty * min(log_ratio, _MOST_LOG_RATIO),
            tagged=claim.tagged,
            least=claim.least,
            shortfall=shortfall,
            excess=min(self._absent, _MOST_LOG_RATIO) if claim.exact else 0.0,
            boost=0 if claim.tagged else claim.certainty * self._boost,
            counted=claim.counted,
        )


def absence_shift(prior: Tensor, likelihoods: Sequence[Likelihood]) -> Tensor:
    """What evidence of absence adds to the log-odds `prior`, whose last dimension is by class.

    Where an absent tag brings a class under even odds, it rules the class out entirely.
    """
    log_ratios = prior.new_tensor([likelihood.log_ratio for likelihood in likelihoods])
    tagged = prior.new_tensor([likelihood.tagged for likelihood in likelihoods], dtype=torch.bool)
    return torch.where(tagged & (prior + log_ratios < 0), RULED_OUT, log_ratios)


def _log_odds(reliability: object, name: str) -> float:
    if not isinstance(reliability, int | float) or not 0.5 <= reliability <= 1:
        raise InputError(f"{_KEY}.{name} must be from 0.5 to 1, not {reliability!r}.")
    return math.log(reliability / (1 - reliability)) if reliability < 1 else math.inf
