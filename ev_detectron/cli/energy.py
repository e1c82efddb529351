"""Rank images by how far the model's outputs contradict each other, and draw where."""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

from ..engine import EvidencePredictor
from ..engine.energy_folder import EnergyFolder
from ..engine.folder_prediction import check_is_folder, find_images
from ..errors import InputError
from .common import add_config_arguments, config_from

DEFAULT_MODEL = "dense-nyu"
_IMAGES_PRINTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    add_config_arguments(parser, default_model=DEFAULT_MODEL, bare_opts=False)
    parser.add_argument("--no-pictures", action="store_true", help="draw no heat maps")


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    images = find_images(args.inputs, args.output)
    check_is_folder(args.output)
    folder = EnergyFolder(images, args.output, heat_maps=not args.no_pictures)
    predictor = EvidencePredictor(cfg)
    calibrated_on = predictor.calibration.dataset
    for image in tqdm(images, unit="image", disable=len(images) == 1):
        try:
            folder.add(predictor, image)
        except InputError as error:
            tqdm.write(f"error: {error}", file=sys.stderr)
    if folder.energies:
        rows = folder.write_table()
        print(f"Wrote {folder.table}. 0 is the mean on {calibrated_on}. The least trusted:")
        print("\n".join(f"  {energy:+.2f}  {name}" for name, energy in rows[:_IMAGES_PRINTED]))
    if failed := len(images) - len(folder.energies):
        raise InputError(f"{failed} of {len(images)} images could not be read.")
