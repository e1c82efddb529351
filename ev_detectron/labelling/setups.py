"""What a folder's results depend on, besides each image and its evidence."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from detectron2.config import get_cfg

from ev_detectron_cli import __version__

from ..config import add_evidence_config
from ..consistency.configured import CALIBRATION_KEY
from ..errors import InputError
from ..evidence import ClassNames
from ..inference import EvidencePredictor
from ..loading import load_config
from ..loading.config_files import ready_models
from ..loading.model_folders import WEIGHT_KEYS
from ..runtime.parameters import device_of
from .store import Record, digest

METHOD, PRECISION, MASKS = "EVIDENCE.METHOD", "EVIDENCE.PRECISION", "EVIDENCE.MASKS"
REFINER = "EVIDENCE.REFINER."
# The config keys that no prediction depends on. The weights and the device count by what they are.
_WITHOUT_EFFECT = (
    "OUTPUT_DIR",
    "DATALOADER.",
    "DATASETS.",
    "SOLVER.",
    *WEIGHT_KEYS,
    "MODEL.DEVICE",
    "EVIDENCE.DATASETS.",
    "EVIDENCE.DISK_CACHE_GB",
    # It changes only the rounding, and follows the size of the collection.
    "EVIDENCE.RUNTIME",
    "EVIDENCE.TRAIN.",
    "EVIDENCE.TEST.",
)
# A user who runs out of memory must be able to lower the batch size and go on. Aliases count
# through each image's reading. Release 0.1.0 had both in its digest, so `settings_of` keeps them.
_NOT_IN_SETUP = ("EVIDENCE.BATCH_SIZE", "EVIDENCE.ALIASES.")


@dataclass(frozen=True)
class Setup:
    """Results may share a folder only if their setups have the same `digest`.

    A rerun with another setup may still export them, unless the two `conflict`.

    Attributes:
        version: of this package.
        model: a ready model's name, or else a digest of `weights` and `calibration`.
        weights: their digest.
        calibration: the digest of the energy's mu and sigma.
        device: "cpu", "cuda" or another kind.
        settings: the config by dotted keys, with each "auto" resolved.
        chosen: the keys that the user has set apart from the ready model's or the defaults.
        aliases: each of `EVIDENCE.ALIASES`, in words.
        source: the further config keys that it takes to load the model again.
    """

    version: str
    model: str
    weights: str
    calibration: str
    device: str
    task: str
    class_names: list[str]
    category_ids: list[int]
    settings: dict[str, Any]
    chosen: list[str]
    aliases: list[str]
    source: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, predictor: EvidencePredictor) -> "Setup":
        """The setup of a predictor's results. Hashes all of its weights."""
        cfg, model, weights = predictor.cfg, predictor.model, hashlib.sha256()
        for _, tensor in sorted(model.state_dict().items()):
            weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        ready = {f"ev://weights/{name}.safetensors": name for name in ready_models()}
        name = ready.get(cfg.MODEL.WEIGHTS)
        settings = {k: v for k, v in settings_of(cfg).items() if not k.startswith(_NOT_IN_SETUP)}
        if not model.refinement:
            settings = {k: v for k, v in settings.items() if not k.startswith(REFINER)}
        usual = settings_of(load_config(model=name)) if name else default_settings()
        chosen = [key for key, value in settings.items() if value != usual.get(key)]
        if PRECISION in chosen and settings[PRECISION] == "auto":
            chosen.remove(PRECISION)
        calibration = digest(model.provenance.get(CALIBRATION_KEY))
        settings[METHOD] = predictor.conditioned.method
        settings[PRECISION] = predictor.conditioned.precision
        settings[MASKS] = model.refinement.name if model.refinement else "model"
        return cls(
            version=__version__,
            model=name or digest([weights.hexdigest(), calibration]),
            weights=weights.hexdigest(),
            calibration=calibration,
            device=device_of(model).type,
            task=model.task,
            class_names=list(model.classes.names),
            category_ids=list(model.classes.category_ids),
            settings=settings,
            chosen=chosen,
            aliases=sorted(_aliases_in_words(cfg.EVIDENCE.ALIASES)),
            source={
                "MODEL.WEIGHTS": _absolute(cfg.MODEL.WEIGHTS),
                "EVIDENCE.LEARNED.WEIGHTS": _absolute(cfg.EVIDENCE.LEARNED.WEIGHTS),
                "EVIDENCE.ALIASES": json.loads(json.dumps(cfg.EVIDENCE.ALIASES)),
            },
        )

    @property
    def digest(self) -> str:
        """Of all that must be the same for two results to share a folder."""
        return digest(
            {**asdict(self), "model": None, "chosen": None, "aliases": None, "source": None}
        )

    @cached_property
    def classes(self) -> ClassNames:
        """The names and category ids together."""
        return ClassNames(self.class_names, self.category_ids)

    def with_classes_of(self, records: Iterable[Record]) -> "Setup":
        """With the classes that a person has added to these images, for their export."""
        added = {(i, name) for r in records for name, i in r.get("new_classes", {}).items()}
        ids, names = ([pair[side] for pair in sorted(added)] for side in (0, 1))
        if len(set(ids)) < len(added) or len(set(names)) < len(added):
            raise InputError("The added classes have changed since. Label the images again.")
        return replace(
            self, class_names=[*self.class_names, *names], category_ids=[*self.category_ids, *ids]
        )

    @property
    def method(self) -> str:
        """The conditioning method, with "auto" resolved."""
        return self.settings[METHOD]

    @property
    def has_labels(self) -> bool:
        """Whether the results are objects or label maps."""
        return self.task != "caption" and bool(self.class_names)

    def __str__(self) -> str:
        return f"ev-detectron {self.version} ({self.settings[PRECISION]} on {self.device})"

    def conflict(self, earlier: "Setup") -> str | None:
        """In words, the first thing that the user has chosen otherwise than for `earlier`.

        Another version's defaults, and what the hardware decides, are no choice of the user's.
        """
        same_weights = (self.weights, self.calibration) == (earlier.weights, earlier.calibration)
        if self.model != earlier.model and not same_weights:
            return "the weights differ" if earlier.model else "its records do not say which"
        if (self.class_names, self.category_ids) != (earlier.class_names, earlier.category_ids):
            return "the classes differ"
        for key in [*self.chosen, *(key for key in earlier.chosen if key in self.settings)]:
            was, now = earlier.settings.get(key, "the default"), self.settings[key]
            if was != now:
                return f"{key} was {was}, and is {now} now"
        if removed := set(earlier.aliases) - set(self.aliases):
            return f"EVIDENCE.ALIASES had {min(removed)}"
        # Only the same setup can tell which readings a new alias changes.
        if self.aliases != earlier.aliases and self.digest != earlier.digest:
            return "EVIDENCE.ALIASES has new names"
        return None


def settings_of(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """The values that bear on predictions by their dotted keys, as JSON gives them back."""
    settings = {k: v for k, v in flattened(cfg) if not k.startswith(_WITHOUT_EFFECT)}
    return json.loads(json.dumps(settings, default=str))


def default_settings() -> dict[str, Any]:
    """`settings_of` a config with nothing set."""
    add_evidence_config(cfg := get_cfg())
    return settings_of(cfg)


def _absolute(weights: str) -> str:
    return os.path.abspath(weights) if os.path.exists(weights) else weights


def _aliases_in_words(aliases: Mapping[str, Any]) -> Iterator[str]:
    for name, words in aliases.items():
        for word in words.split(",") if isinstance(words, str) else words:
            yield f"'{word.strip()}' for '{name}'"


def flattened(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a config, with its dotted key."""
    for key, value in node.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
