from .compare import compare, format_comparison
from .evaluation_set import EvaluationSet, check_classes
from .evaluator import evaluate
from .instance_scores import InstanceScores
from .trials import Trial, run_trials

__all__ = [
    "EvaluationSet",
    "InstanceScores",
    "Trial",
    "check_classes",
    "compare",
    "evaluate",
    "format_comparison",
    "run_trials",
]
