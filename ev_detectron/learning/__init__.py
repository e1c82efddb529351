"""From a collection and its evidence to a model folder: the work behind `learn`.

Messages put the Python name of an option in backticks. The command replaces it with its flag.
"""

from .learner import learn
from .report import LearningReport

__all__ = ["LearningReport", "learn"]
