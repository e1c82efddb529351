from .compare import compare
from .evaluation_set import EvaluationSet, check_classes
from .evaluator import evaluate
from .plots import plot_sweeps
from .report import comparison_page, format_comparison
from .tasks import PRESENTERS, SCORINGS
from .trials import Trial, run_trials

__all__ = [
    "PRESENTERS",
    "SCORINGS",
    "EvaluationSet",
    "Trial",
    "check_classes",
    "compare",
    "comparison_page",
    "evaluate",
    "format_comparison",
    "plot_sweeps",
    "run_trials",
]
