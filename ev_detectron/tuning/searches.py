"""What `tune` tries for each method, unless it is given a grid."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import torch
from detectron2.utils import comm

from ..conditioning import ConditionedModel
from ..conditioning.posterior.pixels import class_leads
from ..data import load_records
from ..errors import InputError
from ..evaluation import Trial, match_classes, run_trials, task_of
from ..evaluation.metrics.instances import InstanceScoring
from ..evaluation.single_tags import SingleTags
from .fitting import fit_caption_reliabilities, fit_mention_boost, fit_overconfidence, fit_presence
from .tuner import Settings, Tuner

logger = logging.getLogger(__name__)

_FIRST_RATES = {
    "Flow": (1.0, 3.0, 10.0, 30.0),
    "Polyak": (0.3, 1.0, 3.0),
    "SGD": (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0),
    "Adam": (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1),
}
_PRESENT = (0.6, 0.75, 0.9, 0.95, 0.98, 0.99, 0.997)
# The last of each is the highest at which a wrong tag does not remove a 0.99 belief.
_ABSENT_FOR_OBJECTS, _ABSENT_FOR_PIXELS = (0.75, 0.9, 0.975), (0.75, 0.9, 0.975, 0.99)
# The share of false tags that may make a confident object. It leaves a margin under 2%.
_MAX_INVENTED = 0.015


def search_default(tuner: Tuner) -> None:
    """Run the default search for each method of the tuner's composition."""
    method = tuner.conditioned().method
    names = [name for name in method.split("+") if name in ("posterior", "weights", "latent")]
    if not names:
        raise InputError(
            f"The method '{method}' has nothing to tune by default. Pass --method posterior, "
            "weights or latent, or give a grid with --search."
        )
    for name in names:
        if name == "posterior":
            _fit_captions(tuner)
            _fit_overconfidence(tuner)
            _search_tags(tuner)
        else:
            for candidates in _gradient_rounds(tuner, name.upper()):
                tuner.choose([_keyed(name.upper(), settings) for settings in candidates])


def _keyed(group: str, settings: Settings) -> Settings:
    return {f"EVIDENCE.{group}.{key}": value for key, value in settings.items()}


def _grid(**axes: tuple[float, ...] | list[float]) -> list[Settings]:
    return Tuner.grid(_keyed("POSTERIOR", axes))


def _fit_captions(tuner: Tuner) -> None:
    if not any(record["evidence"].captions for record in tuner.data.records):
        return
    model, records = tuner.model, []
    for name in tuner.config().DATASETS.TRAIN:
        try:
            loaded = load_records(name, task_of(model).labels, model.num_classes)
            match_classes(model, name, loaded)
            records += loaded
        except InputError as error:
            logger.warning(f"Captions are not fitted on '{name}': {error}")
    tuner.best |= _keyed("POSTERIOR", fit_caption_reliabilities(records, model))
    tuner.best |= _keyed("POSTERIOR", fit_mention_boost(records, model.classes))


def _fit_overconfidence(tuner: Tuner) -> None:
    if not isinstance(scoring := tuner.scoring, InstanceScoring):
        return
    cfg = tuner.config()
    plain = Trial("", cfg, ConditionedModel(cfg, tuner.model, "none"))
    run_trials([plain], scoring, "boxes", encodings=tuner.encodings)
    outcomes = scoring.scores(plain.results, scoring.tuning_measure, details=False).outcomes()
    tuner.best |= _keyed("POSTERIOR", fit_overconfidence(*map(torch.from_numpy, outcomes)))


def _search_tags(tuner: Tuner) -> None:
    label_maps = tuner.data.labels.are_label_maps
    if label_maps:
        _calibrate_presence(tuner)
    tags = tuner.part_of_evidence(lambda evidence: replace(evidence, captions=[]))
    if not any(tags.values()):
        return
    if label_maps:
        rounds = [
            _grid(ABSENT=_ABSENT_FOR_PIXELS),
            _grid(LIFT=(0.0, 0.2, 0.5, 0.7, 1.0)),
            _grid(PRESENT=_PRESENT[:5]),
            _grid(LIFT=(0.2, 0.35, 0.5, 0.7)),
        ]
    else:
        safe = _safe_reliabilities(tuner) if tuner.data.labels.are_objects else _PRESENT
        if max(safe) < tuner.config().EVIDENCE.POSTERIOR.PRESENT:
            tuner.best |= _keyed("POSTERIOR", {"PRESENT": max(safe)})
        rounds = [
            _grid(ABSENT=_ABSENT_FOR_OBJECTS, OBJECTNESS=(0.0, 0.25, 0.5, 0.75, 1.0)),
            _grid(PRESENT=safe),
        ]
    for candidates in rounds:
        tuner.choose(candidates, "tags", tags)


def _safe_reliabilities(tuner: Tuner) -> tuple[float, ...]:
    """The values of PRESENT at which a false tag seldom makes a confident object."""
    for count, reliability in enumerate(_PRESENT[1:], start=1):
        cfg = tuner.config(_keyed("POSTERIOR", {"PRESENT": reliability}))
        study = SingleTags(cfg, ConditionedModel(cfg, tuner.model, "posterior"), tuner.data)
        run_trials(study.trials, tuner.scoring, "boxes", encodings=tuner.encodings)
        invented = study.figures()["invented"]
        if invented["count"] > _MAX_INVENTED * invented["of"]:
            return _PRESENT[:count]
    return _PRESENT


def _calibrate_presence(tuner: Tuner) -> None:
    model, conditioned = tuner.model, tuner.conditioned()
    beliefs = next(beliefs for beliefs in model.belief_sets if beliefs.dense)
    present = {r["image_id"]: task_of(model).labels.present(r) or () for r in tuner.data.labelled}
    pairs = []
    for (inputs,) in tuner.data.batches():
        if inputs["image_id"] in present:
            with (
                tuner.encodings.of(inputs, conditioned.encode(inputs)) as plain,
                conditioned.inference(),
            ):
                leads = class_leads(plain[beliefs.name]).tolist()
            pairs += [
                (leads[column], index in present[inputs["image_id"]])
                for index, column in beliefs.columns.items()
                if index not in model.classes.background
            ]
    table = torch.tensor(sorted(pair for shard in comm.all_gather(pairs) for pair in shard))
    tuner.best |= _keyed("POSTERIOR", fit_presence(table[:, 0], table[:, 1].bool()))


def _gradient_rounds(tuner: Tuner, name: str) -> Iterator[list[Settings]]:
    """Candidate settings for each round: the optimizer and rate first, then the finer ones."""
    heads, now = tuner.model.evidence_heads, tuner.config().EVIDENCE[name]
    on_heads = bool(heads) and now.LOSS.lower() != "beliefs"
    optimizers = list(_FIRST_RATES) if on_heads else ["Flow", "Polyak"]
    yield [{"OPTIMIZER": name, "LR": rate} for name in optimizers for rate in _FIRST_RATES[name]]
    now = tuner.config().EVIDENCE[name]
    if on_heads and any(head.in_feature == "presence" for _, head in heads.named_heads()):
        yield [
            {"TEMPERATURE": temperature, "LOWERING_GAIN": gain, "LR": _round(factor * now.LR)}
            for temperature in (1.0, 4.0)
            for gain in (1.0, 10.0)
            for factor in (0.3, 1, 3)
        ]
        now = tuner.config().EVIDENCE[name]
    # Flow's rate is that of all its steps together.
    is_flow = now.OPTIMIZER.lower() == "flow"
    yield [
        {
            "STEPS": steps,
            "LR": _round(factor * now.LR * (1 if is_flow else max(now.STEPS, 1) / steps)),
        }
        for steps in (1, 2, 4)
        for factor in (0.5, 1, 2, 4)
    ]
    if not on_heads:
        return
    now = tuner.config().EVIDENCE[name]
    # Scaled so that the pull takes back this share of the move on each SGD step.
    pulls = [
        {"L2_WEIGHT": _round(share / (2 * now.LR))}
        for share in (0.1, 0.5)
        if now.STEPS > 1 and now.LR and not is_flow
    ]
    classes = tuner.model.classes
    used = {head for r in tuner.data.records for head in heads.targets(r["evidence"], classes)}
    balances = [
        {f"HEAD_WEIGHTS.{head}": _round(factor * now.HEAD_WEIGHTS.get(head, 1.0))}
        for head in [head for head in heads if head in used][1:]
        for factor in (0.1, 0.3, 3, 10)
    ]
    yield [*pulls, *balances]


def _round(value: float) -> float:
    return float(f"{value:.2g}")
