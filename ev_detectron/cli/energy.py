"""`ev-detectron energy`."""

import argparse

from tqdm import tqdm

from ..engine import EvidencePredictor
from ..engine.energy_folder import EnergyFolder
from ..engine.folder_prediction import check_is_folder, find_images
from ..engine.photos import encode_photos
from ..errors import InputError
from .common import config_from, report_unreadable

_IMAGES_PRINTED = 5


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    images = find_images(args.inputs, args.output)
    check_is_folder(args.output)
    folder = EnergyFolder(images, args.output, heat_maps=not args.no_pictures)
    predictor = EvidencePredictor(cfg)
    calibrated_on = predictor.calibration.dataset
    files, previews = tqdm(images, unit="image", disable=len(images) == 1), not args.no_pictures
    for photo, encoded in encode_photos(predictor, files, report_unreadable, previews=previews):
        folder.add(predictor, photo, encoded)
    if folder.energies:
        rows = folder.write_table()
        print(f"Wrote {folder.table}. 0 is the mean on {calibrated_on}. The least trusted:")
        print("\n".join(f"  {energy:+.2f}  {name}" for name, energy in rows[:_IMAGES_PRINTED]))
    if failed := len(images) - len(folder.energies):
        raise InputError(f"{failed} of {len(images)} images could not be read.")
