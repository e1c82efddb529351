"""What all commands share."""

import argparse
import importlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from detectron2.config import CfgNode
from PIL import Image

from ..config import add_evidence_config
from ..data import register_config_datasets
from ..errors import InputError
from ..labelling.failures import is_out_of_memory
from ..loading import load_config


def config_from(args: argparse.Namespace) -> CfgNode:
    """The config that a command's arguments give, with its data sets registered."""
    add_keys = imported_config_keys(args)
    method = ["EVIDENCE.METHOD", args.method] if args.method else []
    masks = ["EVIDENCE.MASKS", args.masks] if args.masks else []
    model = None if args.config_file else args.model or args.default_model
    opts = [*args.opts, *args.bare_opts, *method, *masks]
    cfg = load_config(args.config_file, opts, model=model, add_keys=add_keys)
    register_config_datasets(cfg)
    return cfg


def imported_config_keys(args: argparse.Namespace) -> list[Callable[[CfgNode], None]]:
    """Import each `--import`. Returns their add_<name>_config functions, as Detectron2 has them."""
    return [
        function
        for module in map(_import, args.imports)
        for name, function in vars(module).items()
        if fnmatchcase(name, "add_*_config") and function is not add_evidence_config
    ]


def _import(name: str) -> ModuleType:
    # Unlike `python`, an installed command does not look in the current folder.
    folder, module = os.getcwd(), name
    if name.endswith(".py"):
        folder, module = str(Path(name).resolve().parent), Path(name).stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"--import {name}: {error}.") from None


def run_guarded(command: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> None:
    """Run `command`, turning errors that the user can fix into one line and exit status 1."""
    warnings.filterwarnings("ignore", message="torch.meshgrid")
    # `open_image` has its own limit on pixels.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    # glibc keeps freed blocks of up to 32 MB, which adds a gigabyte after a few large photos.
    Image.core.set_block_size(64 * 2**20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_not_input_error)
    try:
        command(args)
    except (InputError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except KeyboardInterrupt:
        sys.exit(130)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"error: Ran out of memory. {error}".strip())


def _is_not_input_error(record: logging.LogRecord) -> bool:
    """Detectron2's training loop logs a traceback for every exception."""
    return not (record.exc_info and isinstance(record.exc_info[1], InputError))
