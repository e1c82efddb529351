"""The `ev-detectron` command.

It stands outside `ev_detectron`, whose import loads PyTorch, so that help and usage errors come at
once. The commands themselves are in `ev_detectron.cli`.
"""

import importlib
import os
import sys
from collections.abc import Iterable

from .arguments import build_parser

__version__ = "0.2.0.dev0"


def main(argv: Iterable[str] | None = None) -> None:
    """Run the command that `argv` gives, or else the process's arguments."""
    argv = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(__version__).parse_args(argv)
    args.command_line = ["ev-detectron", *argv]
    # Huge pages spare large tensors most page faults. PyTorch reads this at its first allocation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from ev_detectron.cli.common import run_guarded

    run_guarded(importlib.import_module(f"ev_detectron.cli.{args.command}").run, args)
