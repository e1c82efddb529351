"""A model's inference as named stages, and the back ends that compute them."""

from .graph import Activations, Graph, ReadingEdit, Stage

__all__ = ["Activations", "Graph", "ReadingEdit", "Stage"]
