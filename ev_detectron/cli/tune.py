"""`ev-detectron tune`."""

import argparse
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from tabulate import tabulate

from ..errors import InputError
from ..evaluation import EvaluationSet
from ..inference import launch
from ..loading import load_model
from ..loading.config_files import overridden
from ..tuning.calibration import TooFewObjects, fit_calibration
from ..tuning.searches import search_default
from ..tuning.tuner import Tuner, check_disjoint
from .common import config_from


def run(args: argparse.Namespace) -> None:
    """Choose settings and calibrate scores on the tuning split, and write `tuned.yaml`."""
    cfg = config_from(args)
    if not (args.dataset or cfg.EVIDENCE.TUNE_DATASET):
        raise InputError("Name a tuning split with --dataset or EVIDENCE.TUNE_DATASET.")
    if any(len(axis) < 2 for axis in args.search):
        raise InputError("--search takes a key and the values to try.")
    if args.wrong_tags < 0:
        raise InputError("--wrong-tags must be 0 or more.")
    launch(_run_process, args=(cfg, args), device=cfg.MODEL.DEVICE)


def _run_process(cfg: CfgNode, args: argparse.Namespace) -> None:
    model = load_model(overridden(cfg, {"EVIDENCE.REFINER.RAW_SCORES": True}))
    # Methods act on the detector's own scores, and the calibration then follows them.
    refinement, model.refinement = model.refinement, None
    if args.calibrate_only and (args.search or not refinement):
        raise InputError("--calibrate-only needs a refiner, such as --masks sam2, and no --search.")
    # The flag is for this run, and stays out of the config that is written.
    data_cfg = cfg.clone()
    data_cfg.EVIDENCE.TEST.ORACLE_TAGS |= args.oracle_tags
    data = EvaluationSet(data_cfg, args.dataset or cfg.EVIDENCE.TUNE_DATASET, model)
    check_disjoint(cfg, data)
    scoring = data.task.scoring(cfg, data)
    measures = {m.label.lower(): m for m in scoring.measures if not m.is_error}
    if not measures:
        raise InputError("This model predicts no classes, so evidence has nothing to tune.")
    measure = measures.get(args.task.lower()) if args.task else scoring.tuning_measure
    if measure is None:
        raise InputError(f"With this model and data set, --task must be one of {list(measures)}.")
    folder = args.output or Path(cfg.OUTPUT_DIR)
    folder.mkdir(parents=True, exist_ok=True)

    tuner = Tuner(cfg, model, scoring, measure, args.wrong_tags)
    # With a refiner, labels alone are enough to tune on.
    conditioned = tuner.conditioned()
    has_use = any(conditioned.check(record["evidence"]) for record in data.records)
    searches = bool(args.search or not refinement or (has_use and not args.calibrate_only))
    if args.search:
        tuner.choose(Tuner.grid({key: values for key, *values in args.search}), or_keep=False)
    elif searches:
        search_default(tuner)
    summary = []
    if searches:
        plain, tuned = tuner.plain_and_tuned()
        summary.append(f"{measure} on {data.description}: {tuned:.2f} tuned, {plain:.2f} plain.")
        if tuned <= plain:
            summary.append("No setting beat plain inference on this split.")
    if refinement:
        model.refinement = refinement
        try:
            tuner.calibration = fit_calibration(tuner.config(), model, data)
            summary.append(f"Scores are calibrated for {refinement.name} on {data.name}.")
        except TooFewObjects as error:
            if not searches:
                raise
            summary.append(f"No calibration was fitted. {error}")
    if comm.is_main_process():
        _report(tuner, " ".join(summary), folder / "tuned.yaml")


def _report(tuner: Tuner, summary: str, path: Path) -> None:
    rows = [[_describe(tried.settings), tried.evidence, tried.score] for tried in tuner.history]
    tuner.save(path, summary)
    if rows:
        print(tabulate(rows, ["change", "evidence", "score"], tablefmt="github", floatfmt=".2f"))
    print(f"\n{summary}\nBest: {_describe(tuner.best)}\nWrote {path}.")


def _describe(settings: dict[str, object]) -> str:
    pairs = (f"{key.removeprefix('EVIDENCE.')} {value}" for key, value in settings.items())
    return ", ".join(pairs) or "no change"
