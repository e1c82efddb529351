"""Fitting a detector's `ScoreCalibration` to a labelled data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from scipy.optimize import minimize

from ..conditioning import ConditionedModel
from ..errors import InputError
from ..evaluation import EvaluationSet, Trial, run_trials
from ..evaluation.evidence_kinds import evidence_kinds
from ..evaluation.metrics.instances import InstanceScoring
from ..modeling import EvidenceModel
from ..modeling.refiners.calibration import (
    COUNTED,
    FEATURES,
    PRESENT,
    ScoreCalibration,
    expected_error_rate,
    sigmoid,
    weights_digest,
)
from ..modeling.stages.instances import copy_instances
from ..outputs.base import Result

# With fewer right detections, the fit would be little more than its starting guess.
_LEAST_RIGHT = 10
# How hard each weight is pulled to its starting guess, against the summed log-loss.
_PULL = 1.0


class TooFewObjects(InputError):
    """The data set is too small to calibrate on."""


class _CandidateScoring(InstanceScoring):
    """Collects the refiner's candidates, each with what the calibration reads."""

    def collect(self, output: dict[str, Any], inputs: dict[str, Any]) -> list[Result]:
        candidates = output["candidates"]
        instances = copy_instances(candidates.instances)
        instances.pred_masks = candidates.whole_masks(range(len(instances)), {})
        results = super().collect({"instances": instances}, inputs)
        rows = zip(results, candidates.features, candidates.claims, strict=True)
        return [
            {**result, "features": features, "claim": claim} for result, features, claim in rows
        ]

    def examples(self, results: list[Result]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features and claims of the results outside crowds, and whether each is right."""
        right = self.scores(results, self.measures[0], details=False).hits(len(results))
        known = np.isfinite(right)
        features = np.reshape([result["features"] for result in results], (-1, len(FEATURES)))
        return features[known], np.array([r["claim"] for r in results], int)[known], right[known]


def fit_calibration(cfg: CfgNode, model: EvidenceModel, data: EvaluationSet) -> ScoreCalibration:
    """Fit it for a model with a refiner. Labels without masks judge a detection by its box.

    The plain detections give the weights. What evidence changes is fitted with the data set's own
    captions, and with the tags and counts that its labels imply.
    """
    assert model.refinement
    scoring, conditioned = _CandidateScoring(cfg, data), ConditionedModel(cfg, model)
    trials = [Trial("", cfg, ConditionedModel(cfg, model, "none"))]
    if "posterior" in conditioned.method.split("+"):
        kinds = (kind for kind in evidence_kinds(data) if kind.is_true)
        trials += [Trial("", cfg, conditioned, kind.evidence) for kind in kinds]
    run_trials(trials, scoring, "candidates")
    (features, _, right), *with_evidence = (scoring.examples(trial.results) for trial in trials)
    if right.sum() < _LEAST_RIGHT:
        raise TooFewObjects(
            f"The model finds {right.sum():.0f} of the objects of '{data.name}', and calibrating "
            f"its scores takes {_LEAST_RIGHT} or more. Give more labelled images."
        )
    weights = fit_logistic(features, right, list(FEATURES.values()))
    fitted = ScoreCalibration(weights, weights)
    if with_evidence:
        fitted = _with_claims(fitted, *map(np.concatenate, zip(*with_evidence, strict=True)))

    by_image: dict[Any, list] = {record["image_id"]: [] for record in data.labelled}
    for result in trials[0].results:
        by_image[result["image_id"]].append(fitted.probabilities(result["features"]))
    rates = [expected_error_rate(np.array(found)) for found in by_image.values()]
    return fitted._replace(
        energy_mean=round(float(np.mean(rates)), 3),
        energy_std=round(max(float(np.std(rates)), 0.01), 3),
        dataset=data.name,
        refiner=model.refinement.name,
        weights_digest=weights_digest(model.network),
    )


def _with_claims(
    plain: ScoreCalibration, features: np.ndarray, claims: np.ndarray, right: np.ndarray
) -> ScoreCalibration:
    present, counted = claims == PRESENT, claims == COUNTED
    columns = np.stack([np.ones(len(right)), features @ plain.weights], axis=1)
    # A true tag must never lower its class.
    shift, _ = fit_logistic(columns[present], right[present], [(0, 0, np.inf), (1, 1, 1)])
    priors = [
        (w, *bounds) for w, (_, *bounds) in zip(plain.weights, FEATURES.values(), strict=True)
    ]
    counted_weights = fit_logistic(features[counted], right[counted], priors)
    return plain._replace(present_shift=shift, counted_weights=counted_weights)


def fit_logistic(
    features: np.ndarray, right: np.ndarray, priors: Sequence[Sequence[float]]
) -> tuple[float, ...]:
    """The weights of a logistic regression from (N, F) features to (N,) outcomes of 0 or 1.

    Args:
        priors: for each feature, the weight that the fit is pulled to, and its two bounds.
    """
    start = np.array([guess for guess, *_ in priors], float)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, moved = features @ weights, weights - start
        value = (np.logaddexp(0, log_odds) - right * log_odds).sum() + _PULL * moved @ moved / 2
        return value, (sigmoid(log_odds) - right) @ features + _PULL * moved

    fit = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[p[1:] for p in priors])
    return tuple(round(weight, 3) for weight in fit.x.tolist())
