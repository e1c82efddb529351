"""`ev-detectron energy`."""

import argparse

from tqdm import tqdm

from ..errors import InputError
from ..inference import EvidencePredictor
from ..labelling.energy_folder import TABLE, EnergyFolder, energy_store, stored_energies
from ..labelling.photos import process_photos
from ..labelling.sources import named_as_before
from .common import config_from, failure_summary, images_from, report_failure

_IMAGES_PRINTED = 5


def run(args: argparse.Namespace) -> None:
    cfg, store, failed = config_from(args), energy_store(args.output), []
    images = named_as_before(images_from(args), stored_energies(store))
    predictor = EvidencePredictor(cfg)
    calibrated_on, pictures = predictor.calibration.dataset, not args.no_pictures

    def note(name: str, message: str) -> None:
        failed.append(name)
        report_failure(message)

    with store.locked():
        flags = {"overwrite": args.overwrite, "drop_missing": args.drop_missing}
        folder = EnergyFolder(predictor, images, store, heat_maps=pictures, **flags)
        files = tqdm(images, unit="image", disable=len(images) == 1)
        process_photos(predictor, files, folder.add, note, previews=pictures)
        rows = folder.commit()
    if rows:
        print(f"Wrote {args.output / TABLE}. 0 is the mean on {calibrated_on}. The least trusted:")
        print("\n".join(f"  {energy:+.2f}  {name}" for name, energy in rows[:_IMAGES_PRINTED]))
    if failed:
        raise InputError(failure_summary(failed, len(images), dict(rows)))
