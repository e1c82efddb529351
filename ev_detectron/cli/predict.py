"""`ev-detectron predict`."""

import argparse
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..errors import InputError
from ..evidence import Evidence, WordFilter
from ..evidence.readers.beside_images import text_files
from ..evidence.readers.rows import split_counts, split_tags
from ..evidence.readers.sources import hub_files
from ..evidence.text.words import fold
from ..inference import EvidencePredictor, launch
from ..labelling.collection import Collection
from ..labelling.exports import PREDICTIONS, ExportOptions, Exports
from ..labelling.plan import RunOptions
from ..labelling.run import Run
from ..labelling.sources import named_as_before
from ..labelling.store import SUMMARY, Store
from ..loading.models import classes_before_loading
from ..review.report import REPORT, review_page
from .common import config_from, failure_summary, images_from, report_failure

# With more images than this, only the totals are printed.
_MOST_IMAGES_DESCRIBED = 20
_EVIDENCE_FLAGS = ["caption", "tags", "absent", "counts", "exhaustive"]
_EVIDENCE_FLAGS += ["caption-column", "tags-column", "absent-column"]
_STATUS_TEXT = {
    "conditioned": "conditioned on evidence",
    "no_evidence": "without evidence",
    "unused": "with evidence that the method cannot use",
    "fallback": "plain after a non-finite step",
}


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    # The processes part in good order first.
    complaints: list[str] = []
    launch(_run_process, args=(cfg, args, complaints), device=cfg.MODEL.DEVICE)
    if complaints:
        raise InputError(*complaints)


def _run_process(cfg: CfgNode, args: argparse.Namespace, complaints: list[str]) -> None:
    collection, main = _collect(args), comm.is_main_process()
    # These methods read a caption by the classes that it names. A head may read any word.
    methods = {name.strip() for name in cfg.EVIDENCE.METHOD.split("+")}
    any_caption = not methods <= {"auto", "none", "prune", "posterior"}
    if args.evidence and (classes := classes_before_loading(cfg)):
        collection.jobs(classes, reads_any_caption=any_caption)
    predictor = EvidencePredictor(cfg)
    jobs, words = collection.jobs(predictor.model.classes, reads_any_caption=any_caption)
    collection.check(jobs, predictor.conditioned.check)
    export_options = ExportOptions(args.min_score, args.polygons, args.yolo)
    store = Store(args.output)
    labelling = Run(predictor, jobs, store, _run_options(args))
    if not args.export_only:
        export_options.check(labelling.setup)

    with store.locked() if main else nullcontext():
        if main:
            plan = labelling.prepare()
            names = list({**plan.earlier, **dict.fromkeys(plan.pending)})
            planned = Exports(store, plan.setup, names, export_options).files
            store.check_free([REPORT, *planned], store.files(SUMMARY))
            notes = [*collection.notes(words), *plan.notes]
            if plan.done:
                notes.append(f"{len(plan.done)} of {len(jobs)} images are done already.")
            sys.stderr.writelines(f"{note}\n" for note in notes)
        labelling.work(report_failure)
        if main:
            try:
                _sum_up(labelling, store, export_options, collection, words)
            except InputError as error:
                complaints.append(str(error))
    labelling.wait()


def _run_options(args: argparse.Namespace) -> RunOptions:
    flags = ["--evidence"] * len(args.evidence)
    flags += [f"--{flag}" for flag in _EVIDENCE_FLAGS if getattr(args, flag.replace("-", "_"))]
    return RunOptions(
        not args.no_pictures, args.overwrite, args.drop_missing, args.export_only, flags
    )


def _sum_up(
    labelling: Run, store: Store, options: ExportOptions, collection: Collection, words: WordFilter
) -> None:
    """Write the final files. Raises `InputError` afterwards if an image failed."""
    plan, (records, dropped) = labelling.plan, labelling.conclude()
    names, failed = list(records), plan.failed
    if records:
        exports = Exports(store, plan.setup, names, options)
        exports.write(records, labelling.results(names))
        for message in exports.failed.values():
            report_failure(message)
        sys.stderr.writelines(f"{note}\n" for note in exports.notes)
        failed = exports.failed | failed
        page = review_page(labelling.results(names), collection, words, failed, plan.setup.method)
        store.scratch_file(SUMMARY, REPORT).write_bytes(page)
        exports.commit([REPORT], dropped)
        _describe(labelling, names, store.folder)
    if failed:
        total = len({*names, *failed, *(image.name for image in collection.images)})
        raise InputError(failure_summary(failed, total, records))


def _collect(args: argparse.Namespace) -> Collection:
    images = named_as_before(images_from(args), Store(args.output).images())
    columns = {
        "file_name": args.file_column,
        "captions": args.caption_column,
        "tags": args.tags_column,
        "absent_tags": args.absent_column,
    }
    for_all = Evidence(
        captions=args.caption,
        tags=split_tags(args.tags),
        absent_tags=split_tags(args.absent),
        counts=split_counts(",".join(args.counts)),
    )
    if not args.evidence and not for_all and comm.is_main_process():
        unused = [folder for folder in args.inputs if folder.is_dir() and hub_files(folder)]
        unused += ["txt"] * any(text_files(images[0].path))
        sys.stderr.writelines(
            f"There seems to be evidence. To use it: --evidence {s}\n" for s in unused
        )
    chosen = {field: column for field, column in columns.items() if column}
    return Collection(images, args.evidence, chosen, for_all, exhaustive=args.exhaustive)


def _describe(run: Run, names: list[str], folder: Path) -> None:
    statuses: Counter[str] = Counter()
    described = run.plan.done if len(run.plan.done) <= _MOST_IMAGES_DESCRIBED else set()
    for content in run.results(names):
        image = content["image"]
        statuses[image["conditioning"]] += 1
        if image["file_name"] in described and image["conditioning"] == "conditioned":
            read = [_in_words(one) for one in image["readings"] if _is_news(one)]
            changes = [one["text"] for one in content["review"]["changes"]]
            lines = [*read, *(changes or [run.labeller.presenter.unchanged])]
            print("\n  ".join([f"{image['file_name']}:", *lines]))
    totals = ", ".join(f"{count} {_STATUS_TEXT[status]}" for status, count in statuses.items())
    print(f"Wrote {folder / PREDICTIONS} and {folder / REPORT}. Images: {totals}.")


def _is_news(reading: dict[str, Any]) -> bool:
    return reading["source"] == "captions" or fold(reading["words"]) != fold(reading["class"])


def _in_words(reading: dict[str, Any]) -> str:
    amount = "no " if not reading["present"] else f"{reading['count']} x " * bool(reading["count"])
    return f'read "{reading["words"]}" as {amount}{reading["class"]}'
