"""The `ev-detectron` command."""

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from . import compare, contrast, energy, export, graph, predict, train, tune
from .common import run_guarded

_COMMANDS = {
    "predict": predict,
    "energy": energy,
    "train": train,
    "graph": graph,
    "compare": compare,
    "contrast": contrast,
    "tune": tune,
    "export": export,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="ev-detectron",
        description="Detectron2 models that use evidence, and whose outputs agree.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    argv = list(sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(argv)
    args.command_line = ["ev-detectron", *argv]
    run_guarded(_COMMANDS[args.command].run, args)
