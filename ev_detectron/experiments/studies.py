"""The rows of a comparison: methods, their variants, other models, and the paper's studies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..conditioning import ConditionedModel
from ..conditioning.method import resolve_method
from ..errors import InputError
from ..evaluation import EvaluationSet, Trial
from ..evaluation.evidence_kinds import evidence_kinds
from ..evaluation.false_evidence import swapped_evidence, with_missing_tags, with_wrong_tags
from ..evaluation.single_tags import SingleTags
from ..evidence import Evidence
from ..loading import load_config, load_model
from ..loading.config_files import with_conditioning_settings
from ..modeling import EvidenceModel
from .compare import BASELINES, UNREFINED
from .simulated_user import SimulatedUser

# A row's name, and the config and model behind it.
Baseline = tuple[str, CfgNode, EvidenceModel]


class Study:
    """Builds the trials of one comparison. Add rows first, and then studies of those rows.

    The first of `methods` is the subject: the control, variants and sweeps start from it.
    """

    def __init__(
        self, cfg: CfgNode, model: EvidenceModel, data: EvaluationSet, methods: Sequence[str]
    ) -> None:
        self._cfg, self._model, self._data = cfg, model, data
        names = list(
            dict.fromkeys([*BASELINES, *(resolve_method(name, model) for name in methods)])
        )
        self._subject = names[min(len(BASELINES), len(names) - 1)]
        # Where there is nothing to prune, that baseline is plain inference.
        stand_ins = {} if model.belief_sets else {"prune": "none"}
        self.trials = [self._trial(n, {"EVIDENCE.METHOD": stand_ins.get(n, n)}) for n in names]
        self.single_tags: SingleTags | None = None
        self.queue: dict[str, tuple[Trial, Trial]] | None = None
        self.user: SimulatedUser | None = None
        self._methods = list(self.trials)

    def add_variant(self, name: str, settings: Mapping[str, Any]) -> None:
        """A row for the subject with other conditioning settings."""
        self._add(self._trial(name, settings))
        self._methods.append(self.trials[-1])

    def add_model(self, name: str, cfg: CfgNode, model: EvidenceModel) -> None:
        """A row for another trained model, with its own method."""
        if model.task != self._model.task:
            raise InputError(
                f"The baseline '{name}' predicts {model.task}, not {self._model.task}."
            )
        self._data.check_classes(model)
        self._add(Trial(name, cfg, ConditionedModel(cfg, model)))

    def add_control(self) -> None:
        """A row for the subject with another image's evidence."""
        if len(self._data.labelled) > 1:
            trial = self._trial(f"control: {self._subject}, another image's evidence", {})
            self._add(replace(trial, evidence=swapped_evidence(self._data.labelled)))

    def add_wrong_tags(self, count: int) -> None:
        """The rows again, with `count` absent classes tagged as present in each image."""
        evidence = with_wrong_tags(self._data.labelled, self._model.classes, count)
        self._repeat(_tags(count, "wrong"), evidence)

    def add_missing_tags(self, count: int) -> None:
        """The rows again, with `count` true tags dropped from each image."""
        for ruled_out, claim in ((True, "rest ruled out"), (False, "rest unknown")):
            evidence = with_missing_tags(
                self._data.labelled, self._model.classes, count, ruled_out=ruled_out
            )
            self._repeat(f"{_tags(count, 'missing')}, {claim}", evidence)

    def add_evidence_kinds(self) -> None:
        """The subject and pruning, with each kind of true evidence alone."""
        for kind in evidence_kinds(self._data):
            for method in (row for row in self._methods if row.name in ("prune", self._subject)):
                trial = Trial(method.name, method.cfg, method.conditioned, kind.evidence, kind.name)
                self._add(replace(trial, as_tags=kind.as_tags))

    def add_own_masks(self) -> None:
        """For a model with a refiner, a row for plain inference without it."""
        plain = self.trials[0]
        self._add(Trial("plain", plain.cfg, plain.conditioned, study=UNREFINED, output="unrefined"))

    def add_review_queue(self) -> None:
        """Score the queue, with the rows of `add_own_masks` and `add_evidence_kinds`."""
        rows = {trial.study: trial for trial in self.trials if trial.name == self._subject}
        self.queue = {}
        if "one caption" in rows:
            self.queue["caption"] = rows["one caption"], rows["another image's caption"]
        if control := next((t for t in self.trials if t.name.startswith("control:")), None):
            self.queue["evidence"] = rows[""], control
        for trial in chain.from_iterable(self.queue.values()):
            trial.doubts = {}

    def add_single_tags(self) -> None:
        """Count what one true or false tag does to the subject's detections."""
        subject = self._trial("", {})
        self.single_tags = SingleTags(subject.cfg, subject.conditioned, self._data)

    def add_simulated_user(self, actions: int) -> None:
        """Correct each image's plain prediction with so many clicks and deletions."""
        conditioned = ConditionedModel(self._cfg, self._model, "objects")
        self.user = SimulatedUser(conditioned, self._data, actions)

    def add_sweep(self, key: str, values: Sequence[float], fixed: Mapping[str, Any]) -> None:
        """A row for each value of one setting, with the `fixed` ones changed too."""
        others = "".join(f", {name} {value}" for name, value in fixed.items())
        study = f"{key}{others}".replace("EVIDENCE.", "")
        for value in values:
            trial = self._trial(f"{self._subject} at {value:g}", {**fixed, key: value})
            self._add(replace(trial, study=study, sweep=(key, value)))

    def _trial(self, name: str, settings: Mapping[str, Any]) -> Trial:
        cfg = with_conditioning_settings(self._cfg, {"EVIDENCE.METHOD": self._subject, **settings})
        return Trial(name, cfg, ConditionedModel(cfg, self._model))

    def _repeat(self, study: str, evidence: Mapping[Any, Evidence]) -> None:
        """Run the methods, variants and other models that read evidence again, with this."""
        others = [t for t in self.trials if t.conditioned.model is not self._model and not t.study]
        for trial in (*self._methods, *others):
            if trial.conditioned.method != "none":
                self._add(Trial(trial.name, trial.cfg, trial.conditioned, evidence, study))

    def _add(self, trial: Trial) -> None:
        if any((trial.study, trial.name) == (other.study, other.name) for other in self.trials):
            raise InputError(f"Two rows are both '{' '.join([trial.study, trial.name]).strip()}'.")
        self.trials.append(trial)


def _tags(count: int, kind: str) -> str:
    return f"{count} {kind} {'tag' if count == 1 else 'tags'}"


def load_baseline(main: CfgNode, name: str, config_file: str, *opts: str) -> Baseline:
    """Another trained model, on the device, scales and flips of the `main` config."""
    shared = ["MODEL.DEVICE", main.MODEL.DEVICE, "EVIDENCE.CPU_THREADS", main.EVIDENCE.CPU_THREADS]
    try:
        cfg = load_config(config_file, [*shared, "TEST.AUG", dict(main.TEST.AUG), *opts])
        trained = Path(cfg.OUTPUT_DIR, "model_final.pth")
        if "MODEL.WEIGHTS" not in opts[::2]:
            # The config's own weights are where its training started.
            if not trained.is_file():
                raise InputError(f"{trained} does not exist. Train it, or give MODEL.WEIGHTS.")
            cfg.MODEL.WEIGHTS = str(trained)
        return name, cfg, load_model(cfg)
    except InputError as error:
        raise InputError(f"--baseline {name}: {error}") from None
