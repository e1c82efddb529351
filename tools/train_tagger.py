#!/usr/bin/env python
"""Train the tagger that reads captions and keywords. One ships with the package."""

import argparse
import shlex
import sys
from pathlib import Path

from detectron2.utils.logger import setup_logger

from ev_detectron.cli.common import run_guarded
from ev_detectron.training.tagger import read_marked, train_tagger


def run(args: argparse.Namespace) -> None:
    """Write `caption-tagger.safetensors`."""
    setup_logger(name="ev_detectron")
    lines = [line for path in args.files for line in read_marked(path)]
    args.output.mkdir(parents=True, exist_ok=True)
    command = shlex.join(["tools/train_tagger.py", *sys.argv[1:]])
    path = args.output / "caption-tagger.safetensors"
    train_tagger(lines, epochs=args.epochs).save(path, command)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="marked text")
    parser.add_argument("--output", type=Path, default=Path("output/tagger"))
    parser.add_argument("--epochs", type=int, default=6)
    run_guarded(run, parser.parse_args())
