"""Scoring a conditioned model on a data set."""

from .evaluation_set import EvaluationSet, match_classes
from .evaluator import evaluate
from .tasks import task_of
from .trials import Trial, run_trials

__all__ = [
    "EvaluationSet",
    "Trial",
    "evaluate",
    "match_classes",
    "run_trials",
    "task_of",
]
