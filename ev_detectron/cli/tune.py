"""Choose conditioning settings on a tuning split, and write them as a config."""

import argparse
import os
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from tabulate import tabulate

from ..engine import launch, load_model
from ..engine.tuning import Tuner, check_disjoint
from ..errors import InputError
from ..evaluation import EvaluationSet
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
        "--task", choices=["box", "mask"], default="box", help="the AP to raise; box is quicker"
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
    launch(_run_process, args=(cfg, args), device=cfg.MODEL.DEVICE)


def _run_process(cfg: CfgNode, args: argparse.Namespace) -> None:
    model = load_model(cfg)
    # The flag is for this run, and stays out of the config that is written.
    data_cfg = cfg.clone()
    data_cfg.EVIDENCE.TEST.ORACLE_TAGS |= args.oracle_tags
    data = EvaluationSet(data_cfg, args.dataset or cfg.EVIDENCE.TUNE_DATASET, model)
    check_disjoint(cfg, data)
    if args.task == "mask" and not (cfg.MODEL.MASK_ON and data.has_masks):
        raise InputError("--task mask needs masks in both the model and the data set.")
    folder = args.output or Path(cfg.OUTPUT_DIR)
    folder.mkdir(parents=True, exist_ok=True)

    tuner = Tuner(cfg, model, data, "segm" if args.task == "mask" else "bbox")
    if args.search:
        tuner.search_grid({key: values for key, *values in args.search})
    else:
        tuner.search_default()
    if comm.is_main_process():
        _report(tuner, f"{args.task} AP on {data.description}", folder / "tuned.yaml")


def _report(tuner: Tuner, measure: str, path: Path) -> None:
    rows = [[_describe(settings), ap] for settings, ap in tuner.history]
    plain_ap = tuner.history[0][1]
    summary = f"{measure}: {tuner.best_ap:.2f} tuned, {plain_ap:.2f} plain."
    tuned = tuner.config(tuner.best)
    # So that the file predicts from any folder, and on any device.
    del tuned.MODEL["DEVICE"]
    if os.path.exists(tuned.MODEL.WEIGHTS):
        tuned.MODEL.WEIGHTS = os.path.abspath(tuned.MODEL.WEIGHTS)
    path.write_text(f"# {summary}\n{tuned.dump()}", encoding="utf-8")

    print(tabulate(rows, ["settings", "AP"], tablefmt="github", floatfmt=".2f"))
    print(f"\n{summary}\nBest: {_describe(tuner.best)}\nWrote {path}.")
    if tuner.best_ap <= plain_ap:
        print("No setting beat plain inference on this split.")


def _describe(settings: dict[str, object]) -> str:
    pairs = (f"{key.removeprefix('EVIDENCE.')} {value}" for key, value in settings.items())
    return ", ".join(pairs) or "as configured"
