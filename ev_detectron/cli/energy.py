"""`ev-detectron energy`."""

import argparse

from tqdm import tqdm

from ..engine import EvidencePredictor
from ..errors import InputError
from ..labelling.energy_folder import EnergyFolder
from ..labelling.photos import encode_photos
from .common import config_from, images_from, report_unreadable

_IMAGES_PRINTED = 5


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    images = images_from(args)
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
