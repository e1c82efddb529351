"""`ev-detectron contrast`."""

import argparse
from pathlib import Path

from ..errors import InputError
from ..experiments.contrast import contrast


def run(args: argparse.Namespace) -> None:
    """Print the table of the runs."""
    rows = {name: [Path(folder) for folder in folders] for name, *folders in args.row}
    if len(rows) < len(args.row) or not all(rows.values()):
        raise InputError("Each --row takes a name of its own, and one or more folders.")
    print(contrast(rows, args.measures))
