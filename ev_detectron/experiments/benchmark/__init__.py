"""Measuring the time and memory of prediction and training."""

from .inference import benchmark_inference
from .naive import naive_conditioning
from .random_weights import save_random_weights
from .scaling import benchmark_scaling
from .training import benchmark_training

__all__ = [
    "benchmark_inference",
    "benchmark_scaling",
    "benchmark_training",
    "naive_conditioning",
    "save_random_weights",
]
