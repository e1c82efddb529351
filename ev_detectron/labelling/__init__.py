"""From folders of photos to folders of labels: the work behind `predict` and `energy`.

Messages put the Python name of an option in backticks. The commands replace it with their flag.
"""

from .exports.exporter import Export
from .plan import Plan
from .project import LabellingProject

__all__ = ["Export", "LabellingProject", "Plan"]
