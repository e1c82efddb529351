"""`ev-detectron learn`."""

import argparse
import shlex
import sys

from detectron2.config import CfgNode
from detectron2.utils import comm
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ..evidence.readers.cells import split_tags
from ..labelling.reopening.model import config_of_folder
from ..learning import learn
from ..learning.sources import is_label_folder
from ..loading.config_files import as_pairs, overridden
from .common import config_from, imported_config_keys
from .projects import columns_from, print_notes, run_in_processes, with_flags


def run(args: argparse.Namespace) -> None:
    """Learn, write the model folder, and say whether it helped."""
    folder = next(filter(is_label_folder, args.inputs), None)
    if folder and not (args.model or args.config_file):
        cfg = overridden(config_of_folder(folder, imported_config_keys(args)), as_pairs(args.opts))
    else:
        cfg = config_from(args)
    run_in_processes(_learn, args, cfg)


def _learn(cfg: CfgNode, args: argparse.Namespace) -> None:
    bar = tqdm(disable=True)

    def advance(stage: str, done: int, total: int) -> None:
        nonlocal bar
        if not done:
            bar.close()
            # A log file gets a line now and then.
            bar = tqdm(desc=stage, total=total, mininterval=0.1 if sys.stderr.isatty() else 10)
        bar.update(done - bar.n)
        if done == total:
            bar.close()

    try:
        with logging_redirect_tqdm():
            report = learn(
                args.inputs,
                args.output,
                model=cfg,
                evidence=args.evidence,
                labels=args.labels,
                classes=split_tags(args.classes),
                add_classes=split_tags(args.add_classes),
                columns=columns_from(args),
                exhaustive=args.exhaustive,
                crowds=args.crowds,
                masks=args.masks,
                max_images=args.max_images,
                seed=args.seed,
                overwrite=args.overwrite,
                on_note=lambda note: print_notes([note]),
                on_progress=advance,
            )
    finally:
        bar.close()
    if comm.is_main_process():
        print(with_flags(str(report)))
        print(f"Wrote {args.output}. To use it: --model {shlex.quote(str(args.output))}")
