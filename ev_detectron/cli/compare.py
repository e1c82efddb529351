"""Score methods side by side on DATASETS.TEST, with paired bootstrap intervals."""

import argparse
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..engine import launch, load_model
from ..errors import InputError
from ..evaluation import EvaluationSet, compare, format_comparison
from ..evaluation.evaluator import write_json
from .common import add_config_arguments, add_oracle_argument, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_oracle_argument(parser)
    parser.add_argument(
        "--methods",
        "--method",
        action="extend",
        type=lambda text: text.split(","),
        metavar="a,b",
        help="rows besides none and prune (default: weights, latent and EVIDENCE.METHOD)",
    )
    parser.add_argument("--dataset", metavar="NAME", help="score this one, not DATASETS.TEST")
    parser.add_argument("--output", type=Path, metavar="DIR", help="default: OUTPUT_DIR")
    parser.add_argument(
        "--resamples", type=int, default=1000, metavar="N", help="for the intervals"
    )


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    cfg.EVIDENCE.TEST.ORACLE_TAGS |= args.oracle_tags
    if not 1 <= args.resamples <= 10_000:
        raise InputError("--resamples must be from 1 to 10000.")
    launch(_run_process, args=(cfg, args), device=cfg.MODEL.DEVICE)


def _run_process(cfg: CfgNode, args: argparse.Namespace) -> None:
    names = [args.dataset] if args.dataset else cfg.DATASETS.TEST
    if not names:
        raise InputError("DATASETS.TEST is empty. Name a data set with --dataset.")
    model = load_model(cfg)
    paper = ["weights", "latent"] if model.evidence_heads else []
    methods = [name.strip() for name in args.methods or [*paper, cfg.EVIDENCE.METHOD]]
    folder = args.output or Path(cfg.OUTPUT_DIR)
    folder.mkdir(parents=True, exist_ok=True)
    for data in [EvaluationSet(cfg, name, model) for name in names]:
        comparison = compare(cfg, model, data, methods, resamples=args.resamples)
        if comm.is_main_process():
            stem = f"compare_{data.name}{'_oracle_tags' * data.oracle_tags}"
            table = format_comparison(comparison)
            write_json(folder / f"{stem}.json", comparison)
            (folder / f"{stem}.md").write_text(table, encoding="utf-8")
            print(f"{table}\nSaved as {folder / stem}.md and .json.")
