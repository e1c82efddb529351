"""The closed-form update of a model's class beliefs. It needs no head and no gradient."""

import operator
from functools import partial

from detectron2.config import CfgNode

from ...errors import require
from ...evidence import ResolvedEvidence
from ...modeling import EvidenceModel
from ...modeling.refiners.calibration import COUNTED, PRESENT
from ...runtime import Activations, ReadingEdit
from ...runtime.activations import Edit
from ..method import CONDITIONING_REGISTRY, BeliefMethod, claims_by_set
from .likelihoods import Reliabilities
from .objects import ObjectSettings, object_posterior
from .pixels import PixelSettings, pixel_posterior


@CONDITIONING_REGISTRY.register()
class PosteriorMethod(BeliefMethod):
    """Updates the class beliefs by Bayes' rule, with the evidence's reliabilities."""

    name = "posterior"

    def __init__(self, cfg: CfgNode, model: EvidenceModel) -> None:
        super().__init__(cfg, model)
        options = cfg.EVIDENCE.POSTERIOR
        demands = {
            "OBJECTNESS must be from 0 to 1": 0 <= options.OBJECTNESS <= 1,
            "MENTION_BOOST must be from 0 to 10": 0 <= options.MENTION_BOOST <= 10,
            "MISSED must be from 0 to 1": 0 <= options.MISSED <= 1,
            "OVERCONFIDENCE must be from -10 to 10": -10 <= options.OVERCONFIDENCE <= 10,
            "LIFT must be from 0 to 10": 0 <= options.LIFT <= 10,
            "SLOPE must be above 0": options.SLOPE > 0,
        }
        require("EVIDENCE.POSTERIOR.", demands)
        self._reliabilities = Reliabilities(options, model.classes)
        self._objects = ObjectSettings(options.OBJECTNESS, options.OVERCONFIDENCE)
        self._pixels = PixelSettings(options.SLOPE, options.MIDPOINT, options.LIFT)

    def uses(self, evidence: ResolvedEvidence) -> bool:
        return bool(claims_by_set(self.model, evidence.claims))

    def __call__(self, activations: Activations, evidence: ResolvedEvidence) -> Activations:
        edits: dict[str, Edit] = {}
        for beliefs, claims in claims_by_set(self.model, evidence.claims):
            likelihoods = {
                beliefs.columns[index]: self._reliabilities.likelihood(
                    index, claim, of_objects=not beliefs.dense
                )
                for index, claim in claims.items()
            }
            likelihoods = {
                column: likelihood
                for column, likelihood in likelihoods.items()
                if likelihood.is_informative
            }
            if beliefs.dense:
                edits[beliefs.name] = partial(pixel_posterior, likelihoods, self._pixels)
            else:
                update = partial(object_posterior, beliefs, likelihoods, self._objects)
                edits[beliefs.name] = ReadingEdit([beliefs.boxes] if beliefs.boxes else [], update)
                if "claims" in activations.graph.stages:
                    stated = {
                        index: COUNTED if claim.counted else PRESENT
                        for index, claim in claims.items()
                        if claim.present and beliefs.columns[index] in likelihoods
                    }
                    edits["claims"] = partial(operator.or_, stated)
        return activations.vary(edits=edits)
