"""A model's inference as named stages, and the back ends that compute them."""

from .activations import Activations, ReadingEdit
from .backends import accelerated
from .graph import Graph
from .stage import Stage

__all__ = ["Activations", "Graph", "ReadingEdit", "Stage", "accelerated"]
