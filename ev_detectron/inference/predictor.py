"""Predicting one image at a time."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ..conditioning import ConditionedModel
from ..conditioning.doubt import Doubt, doubt
from ..config import with_evidence_keys
from ..consistency.configured import build_energy
from ..consistency.energy import Calibration
from ..data import TestMapper
from ..errors import InputError
from ..evidence import Evidence
from ..loading.config_files import load_config
from ..loading.models import load_model
from ..runtime import Activations
from .agreement import AgreementEnergy
from .energy import WithEnergy


class EvidencePredictor:
    """Detectron2's `DefaultPredictor`, with evidence.

    predictor = EvidencePredictor.from_model("detr-coco")
    outputs = predictor(bgr_image, Evidence(captions=["a dog on a sofa"]))
    """

    def __init__(self, cfg: CfgNode) -> None:
        """Build the config's model, and load `MODEL.WEIGHTS`.

        Args:
            cfg: one of ours, or a stock config that `DefaultPredictor` takes.
        """
        self.cfg = with_evidence_keys(cfg)
        if cfg.INPUT.FORMAT not in ("BGR", "RGB"):
            raise InputError(f"INPUT.FORMAT must be BGR or RGB, not '{cfg.INPUT.FORMAT}'.")
        self.model = load_model(self.cfg)
        self.conditioned = ConditionedModel(self.cfg, self.model)
        self.mapper = TestMapper(self.cfg)

    @classmethod
    def from_model(
        cls,
        name: str | os.PathLike[str],
        *,
        method: str | None = None,
        masks: str | None = None,
        opts: Sequence[Any] = (),
    ) -> "EvidencePredictor":
        """A ready or model-zoo model, a folder that `learn` wrote, or `hf://owner/name[@rev]`.

        Args:
            method: in place of its default.
            masks: for a detector, "model" for its own masks, or a refiner such as "sam2".
        """
        chosen = ["EVIDENCE.METHOD", method] if method else []
        chosen += ["EVIDENCE.MASKS", masks] if masks else []
        return cls(load_config(model=name, opts=[*opts, *chosen]))

    @property
    def class_names(self) -> list[str]:
        """The classes' names, in the order of their indices in the outputs."""
        return list(self.model.classes.names)

    def encode(self, image: np.ndarray) -> Activations:
        """Run the trunk on an (H, W, 3) BGR image. Calls with any evidence then take the result."""
        encoded = self._activations(image)
        self.conditioned.run_trunk(encoded)
        return encoded

    def inputs(self, image: np.ndarray) -> dict[str, Any]:
        """The dict that the model takes for a BGR image."""
        if not isinstance(image, np.ndarray) or image.shape[2:] != (3,) or not image.size:
            found = (
                f"shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
            )
            raise InputError(f"The image must be an (H, W, 3) BGR array, and this has {found}.")
        if self.cfg.INPUT.FORMAT == "RGB":
            image = image[:, :, ::-1]
        return self.mapper.from_array(np.ascontiguousarray(image))

    def __call__(
        self,
        image: np.ndarray | Activations,
        evidence: Evidence | Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Predict one image, with any evidence.

        Args:
            image: a BGR array with values from 0 to 255, or what `encode` made of one.

        Returns:
            Detectron2's output dict, plus "conditioning": "conditioned", "no_evidence", "unused"
            (the method has no use for this evidence) or "fallback" (the steps diverged).
            Its "readings" say which words were read as which class.
        """
        if isinstance(image, Activations):
            return self.conditioned.predict(image, evidence)
        return self.conditioned([{**self.inputs(image), "evidence": evidence}])[0]

    def _activations(self, image: np.ndarray | Activations) -> Activations:
        if not isinstance(image, Activations):
            return self.conditioned.encode(self.inputs(image))
        self.conditioned.check_encoded(image)
        return image

    def doubt(
        self, image: np.ndarray | Activations, evidence: Evidence | Mapping[str, Any]
    ) -> Doubt | None:
        """How little the model believes `evidence`. None if that names none of its classes."""
        if not (claims := self.conditioned.resolve(evidence).claims):
            return None
        encoded = self._activations(image)
        with self.conditioned.inference():
            return doubt(self.cfg, self.model, encoded, claims)

    @cached_property
    def _with_energy(self) -> WithEnergy | AgreementEnergy:
        if self.model.refinement:
            return AgreementEnergy(self.conditioned)
        return WithEnergy(self.conditioned, build_energy(self.cfg, self.model))

    @property
    def calibration(self) -> Calibration:
        """The energy's mu and sigma. Raises `InputError` for a model that has no energy."""
        return self._with_energy.calibration

    def energy(self, image: np.ndarray | Activations) -> dict[str, Any]:
        """How far the plain outputs contradict each other, or the detector its refiner.

        Returns:
            "energy", in standard deviations above the calibration's mean; "energy_map", a coarse
            map of the whole image with that mean; and each path's raw "inconsistency".
        """
        _ = self.calibration  # Raises for a model without one.
        return self._with_energy.of(self._activations(image))
