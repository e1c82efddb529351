"""Train the cross-task functions, and then make the model consistent over the whole task graph."""

import argparse
from functools import partial

from ..engine import GraphTrainer
from . import train
from .common import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--functions-only", action="store_true", help="stop after the cross-task functions"
    )
    train.add_run_arguments(parser)
    parser.set_defaults(eval_only=False)


def run(args: argparse.Namespace) -> None:
    train.run(args, partial(GraphTrainer, functions_only=args.functions_only))
