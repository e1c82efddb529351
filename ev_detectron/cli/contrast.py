"""Put evaluated training runs side by side, with paired 95% intervals against the first."""

import argparse
from pathlib import Path

from ..errors import InputError
from ..evaluation.contrast import contrast


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--row",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME", "DIR"),
        help="a name, and the OUTPUT_DIR of each of its seeds",
    )
    parser.add_argument(
        "--measures", nargs="+", default=[], metavar="NAME", help="the columns (default: all)"
    )


def run(args: argparse.Namespace) -> None:
    rows = {name: [Path(folder) for folder in folders] for name, *folders in args.row}
    if len(rows) < len(args.row) or not all(rows.values()):
        raise InputError("Each --row takes a name of its own, and one or more folders.")
    print(contrast(rows, args.measures))
