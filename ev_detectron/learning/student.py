"""The model that is learning: the parts that it has so far, and the config that goes with them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode, get_cfg
from torch import Tensor

from ..conditioning import ConditionedModel
from ..config import add_evidence_config
from ..data import TestMapper
from ..evidence import ClassNames
from ..inference import EvidencePredictor
from ..labelling.setups import flattened, settings_of
from ..loading.config_files import overridden
from ..loading.learned import pretrained_reader
from ..modeling import EvidenceModel, PatchDetector
from ..modeling.meta_arch.learned import LearnedModel, check_extensible
from ..modeling.patches.corrector import Corrector
from ..modeling.patches.head import PatchHead
from ..modeling.patches.reader import DINOV2_WEIGHTS
from ..modeling.refiners.calibration import calibration_features, weights_digest
from ..runtime.fingerprints import digest
from ..runtime.parameters import device_of

# What a model without the old one takes from its config.
_SHARED_KEYS = (
    "MODEL.DEVICE",
    "MODEL.PATCHES.",
    *(f"EVIDENCE.{key}" for key in ("CPU_THREADS", "RUNTIME", "DISK_CACHE_GB", "PHOTOS.")),
    *(f"EVIDENCE.{key}" for key in ("MASKS", "REFINER.", "OBJECTS.", "POSTERIOR.")),
)


class Student:
    """Starts as the predictor's model, with other classes. That model is never changed.

    Attributes:
        old: the model at the bottom, which no `learn` has made. None if no class of it is kept.
        heads: each with the names of its classes. For a label map, they have no layers.
        old_indices: the classes that `old` has.
        cfg: the starting model's, with the settings that have been chosen since.
    """

    def __init__(self, start: EvidencePredictor, classes: ClassNames) -> None:
        model, self.start, self.classes = start.model, start, classes
        self.task, self.device = model.task, device_of(model)
        self.cfg = overridden(start.cfg, {"EVIDENCE.METHOD": "auto"})
        self.correctors: list[Corrector] = []
        self.heads: list[tuple[list[str], PatchHead | None]] = []
        self.old: EvidenceModel | None = model
        if isinstance(model, LearnedModel | PatchDetector):
            self.reader = pretrained_reader(model.reader.count).to(self.device)
            names = start.cfg.MODEL.PATCHES.HEADS
            if isinstance(model, PatchDetector):
                self.old, names = None, names or [model.classes.names]
            else:
                self.old, self.correctors = model.old, list(model.correctors)
            layers = model.heads or [None] * len(names)
            self.heads = list(zip(map(list, names), layers, strict=True))
            self.keep_head_classes(classes.names)
        else:
            check_extensible(model)
            self.reader = pretrained_reader(self.cfg.MODEL.PATCHES.COUNT).to(self.device)
        old_names = self.old.classes.names if self.old else []
        self.old_indices = {i for i, name in enumerate(classes.names) if name in old_names}
        if not self.old_indices and self.task == "instances":
            self.old, self.correctors = None, []
        self._start_key = digest(
            *(value for _, value in sorted(model.state_dict().items()) if self.old),
            {
                k: v
                for k, v in settings_of(start.cfg).items()
                if k.startswith(("MODEL.", "TEST.", "INPUT."))
            },
        )

    def keep_head_classes(self, names: Sequence[str]) -> None:
        """Take all other classes out of the heads. A label map's channels stay in place."""
        heads: list[tuple[list[str], PatchHead | None]] = []
        for of_head, head in self.heads:
            columns = [column for column, name in enumerate(of_head) if name in names]
            if head is None:
                heads.append((of_head, head))
            elif columns:
                heads.append(([of_head[c] for c in columns], head.with_classes(columns)))
        self.heads = heads

    @property
    def head_names(self) -> list[str]:
        """The classes of all its heads."""
        return [name for names, _ in self.heads for name in names]

    @property
    def mapper(self) -> TestMapper:
        """What makes its inputs of a photo."""
        return TestMapper(self.config())

    def key(self, inputs: Mapping[str, Any]) -> str:
        """Stands for what the starting model's parts make of these inputs."""
        photos = (value for value in inputs.values() if isinstance(value, Tensor))
        return digest(self._start_key, self.reader.count, *photos)

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Change its config."""
        self.cfg = overridden(self.cfg, settings)

    def model(self) -> EvidenceModel:
        """As it stands, with the classes that it has parts for. It shares their weights."""
        names, layers = self._names(), [head for _, head in self.heads if head]
        ids = dict(zip(self.classes.names, self.classes.category_ids, strict=True))
        aliases = self.classes.aliases if len(names) == len(self.classes) else {}
        classes = ClassNames(names, [ids[n] for n in names], self.classes.background_names, aliases)
        model: EvidenceModel
        if self.old:
            model = LearnedModel(
                self.old,
                classes,
                self.reader,
                self.correctors,
                layers,
                self.head_names,
                input_format=self.cfg.INPUT.FORMAT,
                detections_per_image=self.cfg.TEST.DETECTIONS_PER_IMAGE,
            )
        else:
            sizes = [len(of_head) for of_head, _ in self.heads]
            model = PatchDetector(
                patches=self.reader.count, head_classes=sizes, class_names=classes
            )
            model.reader, model.provenance = self.reader, {"base": DINOV2_WEIGHTS}
            for number, head in enumerate(layers):
                model.heads[number] = head
        return model.to(self.device).eval()

    def _names(self) -> list[str]:
        if not self.old:
            return self.head_names
        names = enumerate(self.classes.names)
        return [name for i, name in names if i in self.old_indices or name in self.head_names]

    def conditioned(self) -> ConditionedModel:
        """`model`, with no refiner."""
        return ConditionedModel(self.config(), self.model())

    def config(self, model: EvidenceModel | None = None) -> CfgNode:
        """That of the model as it stands. Given its `model`, the calibration is for that."""
        cfg, names = self.cfg, self._names()
        if not self.old:
            add_evidence_config(cfg := get_cfg())
            shared = {key: v for key, v in flattened(self.cfg) if key.startswith(_SHARED_KEYS)}
            detector = {"MODEL.META_ARCHITECTURE": "PatchDetector", "INPUT.FORMAT": "RGB"}
            # It resizes each photo itself.
            sizes = {"INPUT.MIN_SIZE_TEST": 448, "INPUT.MAX_SIZE_TEST": 1024}
            cfg = overridden(
                cfg, shared | detector | sizes | {"MODEL.ROI_HEADS.NUM_CLASSES": len(names)}
            )
        ids = dict(zip(self.classes.names, self.classes.category_ids, strict=True))
        cfg = overridden(
            cfg,
            {
                "EVIDENCE.CLASS_NAMES": names,
                "EVIDENCE.CATEGORY_IDS": [ids[name] for name in names],
                "EVIDENCE.LEARNED.OLD_CLASSES": self.old.classes.names if self.old else [],
                "EVIDENCE.HEADS": self.cfg.EVIDENCE.HEADS if self.old else [],
                "EVIDENCE.PRECISION": "float32",
                "EVIDENCE.REFINER.BOX_WEIGHTS": [
                    pair for pair in self.cfg.EVIDENCE.REFINER.BOX_WEIGHTS if pair[0] in names
                ],
                "MODEL.PATCHES.COUNT": self.reader.count,
                "MODEL.PATCHES.HEADS": [of_head for of_head, _ in self.heads],
            },
        )
        cfg.EVIDENCE.ALIASES.clear()
        cfg.EVIDENCE.ALIASES.update(self.classes.aliases)
        refinement, stored = self.start.model.refinement, cfg.EVIDENCE.REFINER.CALIBRATION
        if not (refinement and refinement.calibration):
            stored.clear()
        elif model:
            stored.WEIGHTS_DIGEST = weights_digest(model.network)
        return cfg

    def raw_logits(self, logits: Sequence[float]) -> np.ndarray:
        """The scores' logits that its calibration turns into these, for a usual mask."""
        refinement, raw = self.start.model.refinement, np.linspace(-10, 10, 81)
        if not (refinement and refinement.calibration):
            return np.array(logits)
        usual = (np.full_like(raw, value) for value in (0.9, 0.85, 0.0))
        features = calibration_features(1 / (1 + np.exp(-raw)), *usual)
        return np.interp(logits, features @ refinement.calibration.weights, raw)
