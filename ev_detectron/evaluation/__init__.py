from .compare import compare
from .evaluation_set import EvaluationSet, check_classes
from .evaluator import evaluate
from .report import format_comparison, plot_sweeps
from .tasks import PRESENTERS, SCORINGS
from .trials import Trial, run_trials

__all__ = [
    "PRESENTERS",
    "SCORINGS",
    "EvaluationSet",
    "Trial",
    "check_classes",
    "compare",
    "evaluate",
    "format_comparison",
    "plot_sweeps",
    "run_trials",
]
