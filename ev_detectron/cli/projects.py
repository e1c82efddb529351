"""What `predict`, `energy` and `learn` share: starting the processes, and printing progress."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable

from detectron2.config import CfgNode
from detectron2.utils import comm
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ..errors import InputError
from ..inference import launch
from ..labelling import Export, Plan
from ..labelling.base import Project

# The flag for each Python name that the library's messages put in backticks.
_FLAGS = {
    **{name: f"--{name}" for name in ("output", "evidence", "exhaustive", "polygons", "yolo")},
    **{name: f"--{name}" for name in ("labels", "classes", "crowds")},
    "add_classes": "--add-classes",
    "max_images": "--max-images",
    "model": "--config-file or --model",
    "cvat": "--cvat",
    "label_studio": "--label-studio",
    "min_score": "--min-score",
    "accepted_only": "--accepted-only",
    "overwrite=True": "--overwrite",
    "drop_missing=True": "--drop-missing",
    "export()": "--export-only",
    "set_evidence()": "set_evidence() in Python",
    "for_all.captions": "--caption",
    "for_all.tags": "--tags",
    "for_all.absent_tags": "--absent",
    "for_all.counts": "--counts",
    "columns['file_name']": "--file-column",
    "columns['captions']": "--caption-column",
    "columns['tags']": "--tags-column",
    "columns['absent_tags']": "--absent-column",
}


def run_in_processes(
    command: Callable[[CfgNode, argparse.Namespace], str | None],
    args: argparse.Namespace,
    cfg: CfgNode,
) -> None:
    """Run `command` in every process. Raise the error that it returns after all have finished."""
    errors = []
    try:
        launch(lambda: errors.append(command(cfg, args)), device=cfg.MODEL.DEVICE)
    except InputError as error:
        errors.append(str(error))
    if any(errors):
        raise InputError(with_flags(" ".join(filter(None, errors))))


def columns_from(args: argparse.Namespace) -> dict[str, str]:
    """The columns of the evidence files that the arguments name, by field."""
    columns = {
        "file_name": args.file_column,
        "captions": args.caption_column,
        "tags": args.tags_column,
        "absent_tags": args.absent_column,
    }
    return {field: column for field, column in columns.items() if column}


def label_and_export(
    project: Project,
    args: argparse.Namespace,
    export: Callable[[], Export],
    describe: Callable[[Plan, Export], None],
) -> str | None:
    """Label and export, and `describe` the result. Returns the main process's error, if any."""
    is_main = comm.is_main_process()
    print_notes(project.notes)
    with project.locked():
        plan = Plan() if args.export_only else _label(project, args.overwrite)
        try:
            exported = export()
        except InputError as error:
            return str(error) if is_main else None
        if not is_main:
            return None
        _print_errors(exported.failed.values())
        print_notes(exported.notes)
        if exported.images:
            describe(plan, exported)
    if not (failed := {*plan.failed, *exported.failed}):
        return None
    total = len({*exported.images, *(image.name for image in project.images)})
    summary = f"{len(failed)} of {total} images could not be labelled."
    kept = len(failed.intersection(exported.images))
    return f"{summary} {kept} of them keep their stored results." if kept else summary


def _label(project: Project, overwrite: bool) -> Plan:
    bar = tqdm(disable=True)

    def start(plan: Plan) -> None:
        nonlocal bar
        print_notes(plan.notes)
        if comm.is_main_process():
            _print_errors(plan.failed.values())
            bar = tqdm(total=len(plan.share), unit="image", disable=len(plan.share) < 2)

    def advance(name: str, error: str | None) -> None:
        _print_errors([error] if error else [])
        bar.update()

    try:
        # A warning gets a line of its own, above the bar.
        with logging_redirect_tqdm():
            return project.label(overwrite=overwrite, on_plan=start, on_image=advance)
    finally:
        bar.close()


def print_notes(notes: Iterable[str]) -> None:
    """From the main process, with flags in place of Python's names."""
    if comm.is_main_process():
        sys.stderr.writelines(f"{with_flags(note)}\n" for note in notes)


def _print_errors(messages: Iterable[str]) -> None:
    for message in messages:
        tqdm.write(f"error: {message}", file=sys.stderr)


def with_flags(message: str) -> str:
    """A message of the library's, with a flag in place of each option's Python name."""
    return re.sub(r"`([^`\s]+)`", lambda match: _FLAGS.get(match[1], match[0]), message)
