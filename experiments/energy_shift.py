"""How well the energy tells NYUv2's rooms from VOC's photos, with nothing else to go by.

VOC's photos get NYUv2's size and JPEG quality. Both then lose the margin that holds NYUv2's white
border.
"""

import argparse
import io

import numpy as np
from PIL import Image, ImageOps
from scipy.stats import mannwhitneyu
from tqdm import tqdm

from ev_detectron import EvidencePredictor
from ev_detectron.cli.common import config_from, run_guarded
from ev_detectron.data import load_records
from ev_detectron.data.labels import DenseLabels
from ev_detectron.evaluation.resampling import with_interval
from ev_detectron_cli.arguments import add_config_arguments

INSIDE_BORDER = (8, 6, 248, 186)


def like(model: Image.Image, photo: Image.Image) -> Image.Image:
    """`photo` at the size and JPEG quality of `model`."""
    fitted = ImageOps.fit(photo.convert("RGB"), model.size, Image.Resampling.LANCZOS)
    fitted.save(file := io.BytesIO(), "JPEG", qtables=model.quantization)
    return Image.open(file)


def run(args: argparse.Namespace) -> None:
    """Print the ROC-AUC with its 95% interval."""
    predictor = EvidencePredictor(config_from(args))
    rooms, photos = (
        [record["file_name"] for record in load_records(f"{name}_{args.split}", DenseLabels())]
        for name in ("nyuv2", "voc_mini")
    )

    def energy(image: Image.Image) -> float:
        return predictor.energy(np.asarray(image.crop(INSIDE_BORDER))[:, :, ::-1])["energy"]

    known = [energy(Image.open(path)) for path in tqdm(rooms)]
    shifted = [energy(like(Image.open(rooms[0]), Image.open(path))) for path in tqdm(photos)]
    rng = np.random.default_rng(0)
    drawn = [
        [rng.choice(energies, len(energies)) for energies in (shifted, known)] for _ in range(1000)
    ]
    wins = np.array([mannwhitneyu(*pair).statistic for pair in [(shifted, known), *drawn]])
    auc = "{:.3f} [{:.3f}, {:.3f}]".format(*with_interval(wins / len(known) / len(shifted)))
    print(f"ROC-AUC {auc}. Mean energy: NYUv2 {np.mean(known):+.2f}, VOC {np.mean(shifted):+.2f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_arguments(parser, default_model="dense-nyu")
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    run_guarded(run, parser.parse_args())
