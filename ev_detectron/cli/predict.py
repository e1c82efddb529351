"""`ev-detectron predict`."""

import argparse
import sys
from collections import Counter
from contextlib import nullcontext
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..engine import EvidencePredictor, launch
from ..engine.loading import classes_before_loading
from ..errors import InputError
from ..evidence import Evidence
from ..evidence.beside_images import text_files
from ..evidence.rows import split_counts, split_tags
from ..evidence.sources import hub_files
from ..evidence.words import fold
from ..labelling.collection import Collection
from ..labelling.exports import PREDICTIONS, ExportOptions, Exports
from ..labelling.review import REPORT, review_page
from ..labelling.run import Run
from ..labelling.store import SUMMARY, Store
from .common import config_from, images_from, report_unreadable

# With more images than this, only the totals are printed.
_MOST_IMAGES_DESCRIBED = 20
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
    store, options = Store(args.output), ExportOptions(args.min_score, args.polygons, args.yolo)
    exports = Exports(predictor, jobs, store, options)
    labelling = Run(predictor, jobs, store, pictures=not args.no_pictures)

    with store.locked() if main else nullcontext():
        if main:
            labelling.plan([REPORT, *exports.files], overwrite=args.overwrite)
            notes, done = collection.notes(words), len(jobs) - len(labelling.pending)
            notes += [f"{done} of {len(jobs)} images are done already."] * bool(done)
            sys.stderr.writelines(f"{note}\n" for note in notes)
        failed = labelling.work(report_unreadable)
        if main and len(failed) < len(jobs):
            files = exports.write(labelling.results(failed))
            method = predictor.conditioned.method
            page = review_page(labelling.results(failed), collection, words, failed, method)
            store.scratch_file(SUMMARY, REPORT).write_bytes(page)
            store.replace_summary([REPORT, *files])
            _describe(labelling, failed, args, each=len(jobs) <= _MOST_IMAGES_DESCRIBED)
    labelling.wait()
    if failed and main:
        complaints.append(f"{len(failed)} of {len(jobs)} images could not be read.")


def _collect(args: argparse.Namespace) -> Collection:
    images = images_from(args)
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


def _describe(run: Run, failed: dict[str, str], args: argparse.Namespace, *, each: bool) -> None:
    statuses: Counter[str] = Counter()
    for job, content in run.results(failed):
        image = content["image"]
        statuses[image["conditioning"]] += 1
        if each and image["conditioning"] == "conditioned":
            read = [_in_words(one) for one in image["readings"] if _is_news(one)]
            changes = [one["text"] for one in content["review"]["changes"]]
            lines = [*read, *(changes or [run.labeller.presenter.unchanged])]
            print("\n  ".join([f"{job.image.name}:", *lines]))
    totals = ", ".join(f"{count} {_STATUS_TEXT[status]}" for status, count in statuses.items())
    print(f"Wrote {args.output / PREDICTIONS} and {args.output / REPORT}. Images: {totals}.")


def _is_news(reading: dict[str, Any]) -> bool:
    return reading["source"] == "captions" or fold(reading["words"]) != fold(reading["class"])


def _in_words(reading: dict[str, Any]) -> str:
    amount = "no " if not reading["present"] else f"{reading['count']} x " * bool(reading["count"])
    return f'read "{reading["words"]}" as {amount}{reading["class"]}'
