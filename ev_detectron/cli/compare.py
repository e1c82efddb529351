"""`ev-detectron compare`."""

import argparse
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..errors import InputError
from ..evaluation import EvaluationSet
from ..experiments.compare import compare
from ..experiments.report import format_comparison, save_comparison
from ..experiments.studies import Baseline, Study, load_baseline
from ..inference import launch
from ..loading import load_model
from ..loading.config_files import as_pairs
from ..modeling import EvidenceModel
from .common import config_from


def run(args: argparse.Namespace) -> None:
    """Score the methods on each data set, and save the tables."""
    cfg = config_from(args)
    cfg.EVIDENCE.TEST.ORACLE_TAGS |= args.oracle_tags
    cfg.EVIDENCE.TEST.ORACLE_COUNTS |= args.oracle_counts
    if not 1 <= args.resamples <= 10_000:
        raise InputError("--resamples must be from 1 to 10000.")
    if args.timed_images < 0:
        raise InputError("--timed-images must be 0 or more.")
    if not 0 <= args.actions <= 100:
        raise InputError("--actions must be from 0 to 100.")
    if any(len(words) < 2 for words in args.baseline):
        raise InputError("--baseline takes a name and a config file.")
    if any(len(words) < 2 for words in args.sweep):
        raise InputError(
            "--sweep takes a key and its values, such as EVIDENCE.WEIGHTS.STEPS 1,2,4."
        )
    launch(_run_process, args=(cfg, args), device=cfg.MODEL.DEVICE)


def _run_process(cfg: CfgNode, args: argparse.Namespace) -> None:
    names = [args.dataset] if args.dataset else cfg.DATASETS.TEST
    if not names:
        raise InputError("DATASETS.TEST is empty. Name a data set with --dataset.")
    model = load_model(cfg)
    baselines = [load_baseline(cfg, *words) for words in args.baseline]
    # Every row is scored on the same images, so none that any of the models was trained on.
    seen = {key for *_, other in baselines for key in other.provenance.get("training_images", [])}
    sets = [EvaluationSet(cfg, name, model, seen) for name in names]
    studies = [_plan(args, cfg, model, data, baselines) for data in sets]
    folder = args.output or Path(cfg.OUTPUT_DIR)
    folder.mkdir(parents=True, exist_ok=True)
    for data, study in zip(sets, studies, strict=True):
        scoring = data.task.scoring(cfg, data)
        comparison = compare(
            study.trials,
            scoring,
            resamples=args.resamples,
            timed_images=args.timed_images,
            single_tags=study.single_tags,
            queue=study.queue,
            user=study.user,
        )
        if comm.is_main_process():
            oracle = f"_oracle_{data.oracle}" if data.oracle else ""
            scales = "_multi_scale" if comparison["multi_scale"] else ""
            save_comparison(comparison, stem := folder / f"compare_{data.name}{oracle}{scales}")
            print(f"{format_comparison(comparison)}\nSaved as {stem}.html, .md and .json.")


def _plan(
    args: argparse.Namespace,
    cfg: CfgNode,
    model: EvidenceModel,
    data: EvaluationSet,
    baselines: list[Baseline],
) -> Study:
    paper = ["weights", "latent"] if model.evidence_heads else []
    study = Study(cfg, model, data, args.methods or [cfg.EVIDENCE.METHOD, *paper])
    for name, *opts in args.variant:
        study.add_variant(name, as_pairs(opts))
    for baseline in baselines:
        study.add_model(*baseline)
    study.add_control()
    if args.each_kind:
        study.add_evidence_kinds()
    if model.refinement:
        study.add_own_masks()
        study.add_review_queue()
    if args.single_tags:
        study.add_single_tags()
    if args.actions:
        study.add_simulated_user(args.actions)
    for count in args.wrong_tags:
        study.add_wrong_tags(count)
    for count in args.missing_tags:
        study.add_missing_tags(count)
    for key, values, *opts in args.sweep:
        try:
            numbers = [
                int(word) if word.strip().isdecimal() else float(word) for word in values.split(",")
            ]
        except ValueError:
            raise InputError(
                f"--sweep {key} takes numbers such as 1,2,4, not '{values}'."
            ) from None
        study.add_sweep(key, numbers, as_pairs(opts))
    return study
