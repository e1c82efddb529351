"""The model wrapper that applies evidence before each prediction."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn

from ..errors import require
from ..evidence import Evidence, list_readings
from ..modeling import Activations, EvidenceModel
from ..modeling.arithmetic import PRECISIONS, has_bfloat16
from ..modeling.graph import device_of
from ..modeling.parameters import eval_mode
from .method import NonFiniteStep, build_methods, resolve_method

# What became of an image: conditioned; plain for want of evidence; plain because the method has no
# use for its evidence; plain after a non-finite step.
STATUSES = ("conditioned", "no_evidence", "unused", "fallback")

# Stand-in parameters, modes and the thread count are shared state while a prediction runs.
_LOCK = threading.RLock()
_GPU_BATCH = 8

Inputs = dict[str, Any]


class ConditionedModel(nn.Module):
    """Wraps an `EvidenceModel` for inference. The model is never changed."""

    def __init__(self, cfg: CfgNode, model: EvidenceModel, method: str | None = None) -> None:
        """
        Args:
            method: overrides `cfg.EVIDENCE.METHOD`.
        """
        super().__init__()
        self.model = model
        self.method = resolve_method(method or cfg.EVIDENCE.METHOD, model)
        self._methods = build_methods(cfg, model, self.method)
        self._cpu_threads = cfg.EVIDENCE.CPU_THREADS
        self._precision, self._batch_size = cfg.EVIDENCE.PRECISION, cfg.EVIDENCE.BATCH_SIZE
        demands = {
            f"PRECISION must be one of {PRECISIONS}": self._precision in PRECISIONS,
            "BATCH_SIZE must be 0 or more": self._batch_size >= 0,
        }
        require("EVIDENCE.", demands)
        self.training = False

    @property
    def precision(self) -> str:
        """`EVIDENCE.PRECISION`, with "auto" resolved for the device that the model is on now."""
        if self._precision != "auto":
            return self._precision
        return "bfloat16" if has_bfloat16(device_of(self.model)) else "float32"

    @property
    def batch_size(self) -> int:
        return self._batch_size or (_GPU_BATCH if device_of(self.model).type == "cuda" else 1)

    def train(self, mode: bool = True) -> "ConditionedModel":
        """Does nothing: Detectron2's evaluation loop must not switch the wrapped model's modes."""
        return self

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """
        Args:
            batched_inputs: Detectron2's dicts, each with an optional "evidence".

        Returns:
            The model's output for each, plus "conditioning", one of `STATUSES`, and "readings",
            which says which words were read as which class.
        """
        encoded = self.encode_all(batched_inputs)
        return [self.predict(plain, inputs.get("evidence")) for inputs, plain in encoded]

    def encode(self, inputs: dict[str, Any]) -> Activations:
        """An image's plain activations, which any number of `predict` calls can share."""
        graph = self.model.graph(self.precision)
        return Activations(graph, {"inputs": [self.model.plain_inputs(inputs)]})

    def encode_all(self, images: Iterable[Inputs]) -> Iterator[tuple[Inputs, Activations]]:
        """Each of `images` with what `encode` makes of it. They share the trunk in batches."""
        remaining = iter(images)
        while batch := list(islice(remaining, self.batch_size)):
            encoded = [self.encode(inputs) for inputs in batch]
            if len(batch) > 1:
                with self.inference():
                    Activations.share_trunk(encoded)
            for inputs in batch:
                yield inputs, encoded.pop(0)

    def check(self, evidence: Evidence) -> bool:
        """Whether the method has a use for `evidence`. Raises `InputError` if it is bad."""
        self.model.classes.resolve(evidence)
        self.model.classes.counts(evidence)
        self.model.evidence_heads.targets(evidence, self.model.classes)
        return any([method.uses(evidence) for method in self._methods])

    def predict(self, plain: Activations, evidence: Any, output: str = "outputs") -> dict[str, Any]:
        """One encoded image's output. `output` names the value of the graph to decode."""
        evidence = Evidence.parse(evidence)
        status = "unused" if evidence else "no_evidence"
        with self.inference():
            if self.check(evidence):
                try:
                    return {
                        **self._condition(plain, evidence, output),
                        "conditioning": "conditioned",
                        "readings": list_readings(evidence, self.model.classes),
                    }
                except NonFiniteStep:
                    status = "fallback"
            return {**plain[output][0], "conditioning": status, "readings": []}

    def _condition(
        self, activations: Activations, evidence: Evidence, output: str
    ) -> dict[str, Any]:
        for method in self._methods:
            if method.uses(evidence):
                activations = method(activations, evidence)
        result = activations[output][0]
        # Finite weights can still overflow, and Detectron2 would drop those boxes in silence.
        if not activations.is_finite():
            raise NonFiniteStep
        return result

    @contextmanager
    def inference(self) -> Iterator[None]:
        """The state in which the values of an encoded image must be read."""
        device = device_of(self.model).type
        with (
            _LOCK,
            eval_mode(self.model),
            cpu_threads(self._cpu_threads if device == "cpu" else 0),
            torch.inference_mode(False),
            torch.no_grad(),
            # A caller's autocast would round the scores too, and hide steps behind its cache.
            torch.autocast(device, enabled=False),
        ):
            yield


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """See `EVIDENCE.CPU_THREADS`."""
    before = torch.get_num_threads()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = min(count, cores or 1)
    # Setting the count, even to what it is, empties PyTorch's cache of convolution kernels.
    if wanted <= 0 or wanted == before:
        yield
        return
    torch.set_num_threads(wanted)
    try:
        yield
    finally:
        torch.set_num_threads(before)
