"""Arguments and error handling that all commands share."""

import argparse
import importlib
import logging
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from detectron2.config import CfgNode

from ..data import register_config_datasets
from ..engine import load_config, ready_models
from ..errors import InputError


def add_config_arguments(
    parser: argparse.ArgumentParser, *, default_model: str | None = None, bare_opts: bool = True
) -> None:
    """
    Args:
        bare_opts: also take KEY VALUE pairs without `--opts`, as Detectron2's scripts do.
    """
    source = parser.add_mutually_exclusive_group(required=default_model is None)
    source.add_argument("--config-file", metavar="FILE", help="a YAML config")
    source.add_argument(
        "--model", metavar="NAME", help=f"a ready model: {', '.join(ready_models())}"
    )
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module or .py file that registers your own heads, methods or data sets",
    )
    pairs = {"default": [], "metavar": "KEY VALUE", "help": "config overrides"}
    parser.add_argument("--opts", nargs="+", action="extend", **pairs)  # type: ignore[arg-type]
    if bare_opts:
        parser.add_argument("bare_opts", nargs="*", **pairs)  # type: ignore[arg-type]
    parser.set_defaults(default_model=default_model, bare_opts=[], method=None)


def add_method_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        help="such as none, prune, weights, latent or weights+prune (default: EVIDENCE.METHOD)",
    )


def add_oracle_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--oracle-tags", action="store_true", help="add exhaustive tags from the ground truth"
    )


def config_from(args: argparse.Namespace) -> CfgNode:
    for module in args.imports:
        _import(module)
    method = ["EVIDENCE.METHOD", args.method] if args.method else []
    model = None if args.config_file else args.model or args.default_model
    cfg = load_config(args.config_file, [*args.opts, *args.bare_opts, *method], model=model)
    register_config_datasets(cfg)
    return cfg


def _import(name: str) -> None:
    # Unlike `python`, an installed command does not look in the current folder.
    folder, module = os.getcwd(), name
    if name.endswith(".py"):
        folder, module = str(Path(name).resolve().parent), Path(name).stem
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"--import {name}: {error}.") from None


def run_guarded(command: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> None:
    """Run `command`, turning what the user can mend into one line and exit status 1."""
    warnings.filterwarnings("ignore", message="torch.meshgrid")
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


def _is_not_input_error(record: logging.LogRecord) -> bool:
    """Detectron2's training loop logs a traceback for every exception."""
    return not (record.exc_info and isinstance(record.exc_info[1], InputError))
