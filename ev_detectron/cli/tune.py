"""Choose conditioning settings on a tuning split, and write them as a config."""

import argparse
import os
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from tabulate import tabulate

from ..engine import launch, load_model
from ..engine.searches import search_default
from ..engine.tuning import Tuner, check_disjoint
from ..errors import InputError
from ..evaluation import SCORINGS, EvaluationSet
from .common import add_config_arguments, add_method_argument, add_oracle_argument, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_method_argument(parser)
    add_oracle_argument(parser)
    parser.add_argument("--dataset", metavar="NAME", help="default: EVIDENCE.TUNE_DATASET")
    parser.add_argument(
        "--search",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="one axis of a grid, which replaces the default search",
    )
    parser.add_argument(
        "--wrong-tags",
        type=int,
        default=0,
        metavar="N",
        help="score each setting also with so many false tags an image, and take the mean",
    )
    parser.add_argument(
        "--task",
        metavar="MEASURE",
        help="what to raise: box (the default) or mask AP, mIoU, BLEU4 (the default) or CIDEr",
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="for tuned.yaml (default: OUTPUT_DIR)"
    )


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    if not (args.dataset or cfg.EVIDENCE.TUNE_DATASET):
        raise InputError("Name a tuning split with --dataset or EVIDENCE.TUNE_DATASET.")
    if any(len(axis) < 2 for axis in args.search):
        raise InputError("--search takes a key and the values to try.")
    if args.wrong_tags < 0:
        raise InputError("--wrong-tags must be 0 or more.")
    launch(_run_process, args=(cfg, args), device=cfg.MODEL.DEVICE)


def _run_process(cfg: CfgNode, args: argparse.Namespace) -> None:
    model = load_model(cfg)
    # The flag is for this run, and stays out of the config that is written.
    data_cfg = cfg.clone()
    data_cfg.EVIDENCE.TEST.ORACLE_TAGS |= args.oracle_tags
    data = EvaluationSet(data_cfg, args.dataset or cfg.EVIDENCE.TUNE_DATASET, model)
    check_disjoint(cfg, data)
    scoring = SCORINGS[model.task](cfg, data)
    measures = {one.label.lower(): one for one in scoring.measures if not one.is_error}
    if not measures:
        raise InputError("This model predicts no classes, so evidence has nothing to tune.")
    measure = measures.get(args.task.lower()) if args.task else scoring.tuning_measure
    if measure is None:
        raise InputError(f"With this model and data set, --task must be one of {list(measures)}.")
    folder = args.output or Path(cfg.OUTPUT_DIR)
    folder.mkdir(parents=True, exist_ok=True)

    tuner = Tuner(cfg, model, scoring, measure, args.wrong_tags)
    if args.search:
        tuner.choose(Tuner.grid({key: values for key, *values in args.search}), or_keep=False)
    else:
        search_default(tuner)
    plain_score, score = tuner.plain_and_tuned()
    if comm.is_main_process():
        summary = f"{measure} on {data.description}: {score:.2f} tuned, {plain_score:.2f} plain."
        _report(tuner, summary, folder / "tuned.yaml")
        if score <= plain_score:
            print("No setting beat plain inference on this split.")


def _report(tuner: Tuner, summary: str, path: Path) -> None:
    rows = [[_describe(one.settings), one.evidence, one.score] for one in tuner.history]
    tuned = tuner.config()
    # So that the file predicts from any folder, and on any device.
    del tuned.MODEL["DEVICE"]
    if os.path.exists(tuned.MODEL.WEIGHTS):
        tuned.MODEL.WEIGHTS = os.path.abspath(tuned.MODEL.WEIGHTS)
    path.write_text(f"# {summary}\n{tuned.dump()}", encoding="utf-8")

    if rows:
        print(tabulate(rows, ["change", "evidence", "score"], tablefmt="github", floatfmt=".2f"))
    print(f"\n{summary}\nBest: {_describe(tuner.best)}\nWrote {path}.")


def _describe(settings: dict[str, object]) -> str:
    pairs = (f"{key.removeprefix('EVIDENCE.')} {value}" for key, value in settings.items())
    return ", ".join(pairs) or "no change"
