"""How a stage is computed: with which kernels, and in which precision."""

from .base import Backend, accelerated
from .optimized import RUNTIMES, BFloat16Backend, Float32Backend

# By `EVIDENCE.PRECISION`.
BACKENDS = {backend.name: backend for backend in (Backend, Float32Backend, BFloat16Backend)}

__all__ = ["BACKENDS", "RUNTIMES", "Backend", "accelerated"]
