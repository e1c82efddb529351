#!/usr/bin/env python
"""Train a mask refiner's decoder on a config's DATASETS.TRAIN. `sam2` ships with such a decoder."""

import argparse
import shlex
import sys
from pathlib import Path

from ev_detectron.cli.common import config_from, run_guarded
from ev_detectron.data import load_records
from ev_detectron.errors import InputError
from ev_detectron.modeling.refiners import REFINER_REGISTRY
from ev_detectron.modeling.refiners.sam import SegmentAnything
from ev_detectron.training.refiner import train_decoder, true_objects
from ev_detectron_cli.arguments import add_config_arguments


def run(args: argparse.Namespace) -> None:
    """Write `decoder.safetensors`, which `EVIDENCE.REFINER.DECODER` takes."""
    cfg = config_from(args)
    options = cfg.EVIDENCE.REFINER
    # Start from the published decoder, unless the user names another.
    options.DECODER = "" if options.DECODER == "auto" else options.DECODER
    refiner = REFINER_REGISTRY.get(args.masks or "sam2")(options).to(cfg.MODEL.DEVICE)
    if not isinstance(refiner, SegmentAnything):
        raise InputError(f"Only SAM's decoders train here, and '{args.masks}' is another refiner.")
    records = [record for name in cfg.DATASETS.TRAIN for record in load_records(name)]
    objects = true_objects(refiner, records, args.output / "features")
    weights = train_decoder(refiner, objects, epochs=args.epochs, learning_rate=args.learning_rate)
    command = shlex.join(["tools/train_refiner.py", *sys.argv[1:]])
    refiner.save_decoder(weights, args.output / "decoder.safetensors", command)
    print(f"Wrote {args.output / 'decoder.safetensors'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser, default_model="detr-coco")
    parser.add_argument("--output", type=Path, default=Path("output/refiner"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    run_guarded(run, parser.parse_args())
