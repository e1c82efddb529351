"""`ev-detectron predict`."""

import argparse
from functools import partial
from typing import Any

from detectron2.config import CfgNode

from ..evaluation import task_of
from ..evidence import Evidence
from ..evidence.readers.cells import split_counts, split_tags
from ..evidence.text.words import fold
from ..labelling import Export, LabellingProject, Plan
from ..labelling.exports.exporter import PREDICTIONS, ExportOptions
from ..review.report import REPORT
from .common import config_from
from .projects import columns_from, label_and_export, run_in_processes

# With more images than this, only the totals are printed.
_MOST_IMAGES_DESCRIBED = 20
_STATUS_TEXT = {
    "conditioned": "conditioned on evidence",
    "no_evidence": "without evidence",
    "unused": "with evidence that the method cannot use",
    "fallback": "plain, as the steps diverged",
    "accepted": "accepted by a person",
}


def run(args: argparse.Namespace) -> None:
    """Label the images, export the labels, and say what the evidence changed."""
    run_in_processes(_predict, args, config_from(args))


def _predict(cfg: CfgNode, args: argparse.Namespace) -> str | None:
    project = LabellingProject(
        args.inputs,
        args.output,
        model=cfg,
        evidence=args.evidence,
        columns=columns_from(args),
        for_all=Evidence(
            captions=args.caption,
            tags=split_tags(args.tags),
            absent_tags=split_tags(args.absent),
            counts=split_counts(",".join(args.counts)),
        ),
        exhaustive=args.exhaustive,
        pictures=not args.no_pictures,
        picture_score=args.min_score,
        drop_missing=args.drop_missing,
    )
    options = {key: getattr(args, key) for key in ExportOptions._fields}
    if not args.export_only:
        project.check_export(**options)
    export = partial(project.export, **options)
    return label_and_export(project, args, export, partial(_describe, project, args.min_score))


def _describe(
    project: LabellingProject, min_score: float | None, plan: Plan, export: Export
) -> None:
    model = project.predictor.model
    unchanged = task_of(model).presenter(model.classes, model.domains).unchanged
    described = plan.done if len(plan.done) <= _MOST_IMAGES_DESCRIBED else set()
    for name in (name for name in export.images if name in described):
        result = project.export_image(name, min_score=min_score)
        if result["image"]["conditioning"] == "conditioned":
            readings = map(_in_words, filter(_was_interpreted, result["image"]["readings"]))
            changes = [change["text"] for change in result["review"]["changes"]]
            print("\n  ".join([f"{name}:", *readings, *(changes or [unchanged])]))
    totals = ", ".join(f"{n} {_STATUS_TEXT[status]}" for status, n in export.conditioning.items())
    print(f"Wrote {project.output / PREDICTIONS} and {project.output / REPORT}. Images: {totals}.")


def _was_interpreted(reading: dict[str, Any]) -> bool:
    """Whether it is more than a tag that spells its class's name."""
    return reading["source"] == "captions" or fold(reading["words"]) != fold(reading["class"])


def _in_words(reading: dict[str, Any]) -> str:
    count = f"{reading['count']} x " if reading["count"] else ""
    return (
        f'read "{reading["words"]}" as {count if reading["present"] else "no "}{reading["class"]}'
    )
