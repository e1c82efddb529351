"""One training step, with mixed precision on any device and randomness that resumes."""

import time
from functools import partial
from typing import Any

import torch
from detectron2.engine import SimpleTrainer
from detectron2.utils import comm
from torch import nn

from ..data import TrainBatches
from ..data.loader import derive_seed
from ..runtime.backends.cpu_kernels import with_cpu_kernels
from .feature_cache import FeatureCache


class TrainStep(SimpleTrainer):
    """Detectron2's `SimpleTrainer`, with mixed precision, a feature cache and a seed per step."""

    def __init__(
        self,
        model: nn.Module,
        data_loader: TrainBatches,
        optimizer: torch.optim.Optimizer,
        mixed_precision: bool,
        cache: FeatureCache | None,
        cpu_kernels: bool = False,
    ) -> None:
        """`cpu_kernels` takes our faster convolutions, which round differently from PyTorch's."""
        super().__init__(model, data_loader, optimizer)
        device = next(model.parameters()).device.type
        # Cached casts from a pass without gradients would cut the RPN out of the pass after it.
        self._autocast = torch.autocast(device, enabled=mixed_precision, cache_enabled=False)
        # A CPU trains in bfloat16, which needs no loss scaling.
        self._scaler = torch.GradScaler(device, enabled=mixed_precision and device == "cuda")
        self._cache, self._cpu_kernels = cache, cpu_kernels

    def run_step(self) -> None:
        """Draw a batch, and take one optimizer step on the sum of its losses."""
        start = time.perf_counter()
        batch = next(self._data_loader_iter)
        data_time = time.perf_counter() - start

        # With a seed per step, no generator state is saved and evaluation cannot disturb training.
        torch.manual_seed(derive_seed(self.data_loader.seed, comm.get_rank(), self.iter, 1))
        with self._autocast:
            run = partial(with_cpu_kernels, self.model) if self._cpu_kernels else self.model
            losses = run(*self._cache(batch)) if self._cache else run(batch)
        self.optimizer.zero_grad()
        self._scaler.scale(torch.stack([loss.float() for loss in losses.values()]).sum()).backward()
        self._write_metrics(losses, data_time)
        self._scaler.step(self.optimizer)
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        extra = {"grad_scaler": self._scaler.state_dict(), "seed": self.data_loader.seed}
        return {**super().state_dict(), **extra}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.data_loader.seed = state_dict["seed"]
        if state_dict["grad_scaler"]:
            self._scaler.load_state_dict(state_dict["grad_scaler"])
