#!/usr/bin/env python
"""Train the chooser of a click's mask on a config's DATASETS.TRAIN. One ships with the package."""

import argparse
import shlex
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ev_detectron import ConditionedModel, InputError
from ev_detectron.cli.common import config_from, run_guarded
from ev_detectron.data import build_test_loader, load_records
from ev_detectron.evaluation.stored_features import store_for_trials
from ev_detectron.loading import load_model
from ev_detectron.training.chooser import choices, train_chooser
from ev_detectron_cli.arguments import add_config_arguments


def run(args: argparse.Namespace) -> None:
    """Write `mask-chooser.safetensors`, which `EVIDENCE.OBJECTS.CHOOSER` takes."""
    cfg = config_from(args)
    conditioned = ConditionedModel(cfg, load_model(cfg), "objects")
    if conditioned.model.task != "instances" or not conditioned.objects:
        raise InputError("The chooser trains on a detector.")
    conditioned.store = store_for_trials([conditioned], cfg.EVIDENCE.DISK_CACHE_GB)
    records = [record for name in cfg.DATASETS.TRAIN for record in load_records(name)]
    examples, rng = [], np.random.default_rng(0)
    for record, (inputs,) in zip(records, tqdm(build_test_loader(cfg, records, 1)), strict=True):
        with conditioned.inference():
            examples += choices(conditioned.objects, conditioned.encode(inputs), record, rng)
    if not examples:
        raise InputError("The data set has no object with a mask.")
    args.output.mkdir(parents=True, exist_ok=True)
    command = shlex.join(["tools/train_chooser.py", *sys.argv[1:]])
    path = args.output / "mask-chooser.safetensors"
    train_chooser(examples, epochs=args.epochs).save(path, command)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser, default_model="detr-coco")
    parser.add_argument("--output", type=Path, default=Path("output/chooser"))
    parser.add_argument("--epochs", type=int, default=15)
    run_guarded(run, parser.parse_args())
