"""`ev-detectron graph`."""

import argparse
from functools import partial

from ..training import GraphTrainer
from . import train


def run(args: argparse.Namespace) -> None:
    """Train over the task graph."""
    train.run(args, partial(GraphTrainer, functions_only=args.functions_only))
