"""The model wrapper that applies evidence before each prediction."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn

from ..data.record_evidence import with_gathered_evidence
from ..errors import InputError, require
from ..evidence import Evidence, ResolvedEvidence
from ..evidence.evidence import FIELD_NAMES
from ..modeling import EvidenceModel
from ..modeling.protocol import EARLY_OUTPUTS
from ..runtime import Activations, Graph
from ..runtime.backends import BACKENDS, RUNTIMES
from ..runtime.backends.arithmetic import has_bfloat16
from ..runtime.feature_store import FeatureStore
from ..runtime.parameters import device_of, eval_mode
from .method import ConditioningMethod, NonFiniteStep, build_methods, resolve_method
from .objects.method import ObjectsMethod
from .shared_state import cpu_threads, lock_of

logger = logging.getLogger(__name__)

# An output is conditioned, or else plain because there was no evidence, because the method has no
# use for it, or because the steps diverged.
STATUSES = ("conditioned", "no_evidence", "unused", "fallback")

PRECISIONS = ("auto", *BACKENDS)
_GPU_BATCH = 8

Inputs = dict[str, Any]
Decode = Callable[[Activations], list[dict[str, Any]]]


class ConditionedModel(nn.Module):
    """Wraps an `EvidenceModel` for inference. The model is never changed.

    Attributes:
        store: while it is set, images take the features that it keeps from there.
        objects: what applies clicks and boxes, after any method but "none".
    """

    store: FeatureStore | None = None

    def __init__(self, cfg: CfgNode, model: EvidenceModel, method: str | None = None) -> None:
        """Build the config's methods for `model`.

        Args:
            method: overrides `cfg.EVIDENCE.METHOD`.
        """
        super().__init__()
        self.model = model
        # Report faulty stages now, and not at the first image.
        model.graph()
        spelling = method or cfg.EVIDENCE.METHOD
        self.method = resolve_method(spelling, model)
        built = build_methods(cfg, model, self.method)
        self._methods = [method for method in built if not isinstance(method, ObjectsMethod)]
        takes_objects = spelling.strip() != "none" and not ObjectsMethod.lacks(model)
        self.objects = ObjectsMethod(cfg, model) if takes_objects else None
        self._before_objects: tuple[Activations, Any, Activations] | None = None
        self._cpu_threads = cfg.EVIDENCE.CPU_THREADS
        self._precision, self._batch_size = cfg.EVIDENCE.PRECISION, cfg.EVIDENCE.BATCH_SIZE
        self._runtime = cfg.EVIDENCE.RUNTIME
        demands = {
            f"RUNTIME must be one of {RUNTIMES}": self._runtime in RUNTIMES,
            f"PRECISION must be one of {PRECISIONS}": self._precision in PRECISIONS,
            "BATCH_SIZE must be 0 or more": self._batch_size >= 0,
        }
        require("EVIDENCE.", demands)
        on_mps = device_of(model).type == "mps"
        if on_mps and model.task == "instances" and self.method not in ("none", "prune"):
            raise InputError(
                f"The method '{self.method}' computes in float64, which the device mps lacks. Set "
                "MODEL.DEVICE to cpu, or move the model there."
            )
        self._has_diverged = False
        self.training = False

    @property
    def precision(self) -> str:
        """`EVIDENCE.PRECISION`, with "auto" resolved for the model's weights and present device."""
        if self._precision != "auto":
            return self._precision
        # Configs pass "auto" on to other weights, which bfloat16 may harm.
        halved = self.model.has_ready_weights and has_bfloat16(device_of(self.model))
        return "bfloat16" if halved else "float32"

    @property
    def batch_size(self) -> int:
        """How many images pass the backbone together."""
        return self._batch_size or (_GPU_BATCH if device_of(self.model).type == "cuda" else 1)

    @property
    def adapted_parameters(self) -> list[str]:
        """The names of the parameters that its methods vary."""
        return [name for method in self._methods for name in method.parameter_names]

    def graph(self) -> Graph:
        """The model's stages, with the back end that the config asks for."""
        return self.model.graph(self.precision, self._runtime)

    def train(self, mode: bool = True) -> "ConditionedModel":
        """Does nothing: Detectron2's evaluation loop must not switch the wrapped model's modes."""
        return self

    def forward(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Predict each image with its evidence.

        Args:
            batched_inputs: Detectron2's dicts, each with an optional "evidence". The fields of
                `Evidence`, such as "captions", may also be keys of the dict itself.

        Returns:
            The model's output for each, plus "conditioning", one of `STATUSES`, and "readings",
            which says which words were read as which class.
        """
        # Nothing reads these activations again, so the outputs may share their tensors.
        return [
            self._predict(plain, self._evidence_of(inputs), lambda values: values["outputs"])
            for inputs, plain in self.encode_all(batched_inputs)
        ]

    def _evidence_of(self, inputs: Inputs) -> Evidence:
        if not self.model.reads_any_key:
            return with_gathered_evidence(inputs)["evidence"]
        # An unknown architecture may read these keys itself, as prompts for instance.
        fields = [name for name in FIELD_NAMES if inputs.get(name) is not None]
        if fields and "evidence" not in inputs:
            raise InputError(
                f"The input's '{fields[0]}' may be evidence, or for "
                f"{type(self.model.network).__name__} to read. For evidence, write 'evidence': "
                f"{{'{fields[0]}': ...}}. To pass it to the model, add 'evidence': None."
            )
        return Evidence.parse(inputs.get("evidence"))

    def encode(self, inputs: dict[str, Any]) -> Activations:
        """An image's plain activations, which any number of `predict` calls can share.

        Each value is computed on first use, or by `run_trunk`.
        """
        return self._activations(self.graph(), inputs)

    def _activations(self, graph: Graph, inputs: Inputs) -> Activations:
        plain = Activations(graph, {"inputs": [self.model.plain_inputs(inputs)]})
        plain.store = self.store
        return plain

    def run_trunk(self, plain: Activations) -> None:
        """Compute what no evidence changes: all up to z, but for the layers that a method adapts.

        A model without z runs up to its beliefs, or else to its outputs.
        """
        model, graph = self.model, plain.graph
        # Further views have a z of their own, on the way to their beliefs.
        beliefs = (b.name for b in model.belief_sets if b.augmented or not model.latent_features)
        needed = graph.upstream([*model.latent_features, *beliefs] or ["outputs"])
        needed |= {"refiner_image"} & graph.stages.keys()
        with self.inference():
            plain.compute(needed - graph.downstream(parameters=self.adapted_parameters))

    def encode_all(self, images: Iterable[Inputs]) -> Iterator[tuple[Inputs, Activations]]:
        """Each of `images` with what `encode` makes of it. They share the trunk in batches."""
        remaining, graph = iter(images), self.graph()
        while batch := list(islice(remaining, self.batch_size)):
            encoded = [self._activations(graph, inputs) for inputs in batch]
            if len(batch) > 1:
                with self.inference():
                    Activations.share_trunk(encoded)
            for inputs in batch:
                yield inputs, encoded.pop(0)

    def resolve(
        self, evidence: Evidence | Mapping[str, Any] | None, new_classes: Sequence[str] = ()
    ) -> ResolvedEvidence:
        """The evidence in terms of this model's classes and heads. Raises `InputError` if bad.

        `predict` takes the result without resolving it again.

        Args:
            new_classes: further names that objects may have. Their indices follow the model's.
        """
        classes, find_targets = self.model.classes, self.model.evidence_heads.targets
        resolved = ResolvedEvidence.of(Evidence.parse(evidence), classes, find_targets)
        return (replace(resolved, new_classes=new_classes) if new_classes else resolved).validate()

    def check(self, evidence: Evidence) -> bool:
        """Whether the method has a use for `evidence`. Raises `InputError` if it is bad."""
        return bool(self._methods_for(self.resolve(evidence)))

    def _methods_for(self, evidence: ResolvedEvidence) -> list[ConditioningMethod]:
        methods = [*self._methods, *filter(None, [self.objects])]
        return [method for method in methods if method.uses(evidence)]

    def predict(self, plain: Activations, evidence: Any, output: str = "outputs") -> dict[str, Any]:
        """One encoded image's output.

        Args:
            output: "outputs", which the caller may edit, or one of the task's `EARLY_OUTPUTS`,
                which is shared with `plain` and is only to be read.
        """
        self.check_encoded(plain)
        read = Activations.take if output == "outputs" else self.model.read_output
        if self.model.refinement and output in EARLY_OUTPUTS["instances"]:
            output = "refined"
        elif output == "boxes" and Evidence.parse(evidence).has_objects:
            output = "detections"
        return self._predict(plain, evidence, lambda values: read(values, output))

    def check_encoded(self, plain: Activations) -> None:
        """Refuse another model's encoded image, which would predict with that model's weights."""
        if plain.graph.model is not self.model or plain.graph.backend.name != self.precision:
            raise InputError("Another predictor encoded this image. Encode it again with this one.")

    def _predict(self, plain: Activations, given: Any, decode: Decode) -> dict[str, Any]:
        evidence = self.resolve(given)
        status = "unused" if evidence else "no_evidence"
        with self.inference():
            if methods := self._methods_for(evidence):
                try:
                    values = self._conditioned(plain, methods, evidence)
                    output = decode(values)[0]
                    # Finite weights can still overflow, and Detectron2 would drop those boxes.
                    if not values.is_finite():
                        raise NonFiniteStep
                    return {**output, "conditioning": "conditioned", "readings": evidence.readings}
                except NonFiniteStep:
                    status = "fallback"
                    self._report_divergence(methods)
                    # What a person has pointed at holds all the same.
                    if self.objects in methods:
                        plain = methods[-1](plain, evidence)
            return {**decode(plain)[0], "conditioning": status, "readings": []}

    def _conditioned(
        self, plain: Activations, methods: list[ConditioningMethod], evidence: ResolvedEvidence
    ) -> Activations:
        def apply(values: Activations, method: ConditioningMethod) -> Activations:
            return method(values, evidence)

        if self.objects not in methods or evidence.extra:
            return reduce(apply, methods, plain)
        # A person clicks one image many times, and its captions and tags stay the same meanwhile.
        words = evidence.captions, evidence.claims
        kept = self._before_objects
        if not kept or kept[0] is not plain or kept[1] != words:
            kept = self._before_objects = plain, words, reduce(apply, methods[:-1], plain)
        return apply(kept[2], methods[-1])

    def _report_divergence(self, methods: list[ConditioningMethod]) -> None:
        if not self._has_diverged:
            self._has_diverged = True
            subject = f"The method '{self.method}' diverged, so an image got its plain prediction."
            advice = filter(None, (method.divergence_advice for method in methods))
            logger.warning(" ".join([subject, *advice]))

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Lock the model, and set the modes in which an encoded image's values must be read."""
        device = device_of(self.model).type
        with (
            lock_of(self.model.network),
            eval_mode(self.model),
            cpu_threads(self._cpu_threads if device == "cpu" else 0),
            torch.inference_mode(False),
            torch.no_grad(),
            # A caller's autocast would round the scores too, and hide steps behind its cache.
            torch.autocast(device, enabled=False),
        ):
            yield
