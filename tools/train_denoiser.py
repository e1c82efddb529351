#!/usr/bin/env python
"""Train the denoiser of EVIDENCE.PHOTOS.RESTORE on clean photos. One ships with the package.

Its loss is on the early features of detr-coco's ResNet. One on pixels would wipe out textures.
"""

import argparse
import io
import shlex
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import RandomCrop
from torchvision.transforms.functional import normalize, pil_to_tensor
from tqdm import tqdm, trange

from ev_detectron import load_config
from ev_detectron.cli.common import run_guarded
from ev_detectron.data import load_records
from ev_detectron.data.denoiser import DENOISER_VERSION, Denoiser
from ev_detectron.data.files.images import open_image
from ev_detectron.data.restoration import brightened_and_blurred
from ev_detectron.loading import load_model
from ev_detectron.trained_parts import save_part

# A detector mostly enlarges a photo.
CROP, ENLARGED, BATCH, RATE = 72, 96, 4, 2e-3


def degraded(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With a random exposure, a mix of read and shot noise, and mostly as a JPEG."""
    pixels, shot = np.asarray(photo, np.float32), max(rng.uniform(-0.5, 0.8), 0)
    spread = rng.uniform(8, 55) * np.sqrt(1 - shot + shot * pixels / 128)
    noisy = pixels + spread * rng.standard_normal(pixels.shape, np.float32)
    dark = Image.fromarray((0.15 ** rng.random() * noisy).round().clip(0, 255).astype(np.uint8))
    if rng.random() < 0.2:
        return dark
    dark.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(75, 98)))
    return Image.open(file)


def run(args: argparse.Namespace) -> None:
    """Write `denoiser.safetensors`."""
    rng, photos = np.random.default_rng(0), []
    for record in tqdm(load_records(args.dataset)[: args.images], "Degrading"):
        clean = open_image(record["file_name"])
        bright, blurred = brightened_and_blurred(degraded(clean, rng))
        if blurred and min(clean.size) >= CROP:
            photos.append(torch.cat([pil_to_tensor(x) for x in (bright, blurred, clean)]))
    cfg = load_config(model="detr-coco", opts=["MODEL.DEVICE", "cpu", "EVIDENCE.MASKS", "model"])
    resnet = load_model(cfg).get_submodule("backbone.bottom_up").requires_grad_(False)
    stem, res2, res3 = map(resnet.get_submodule, ["stem", "res2", "res3"])

    def features(crops: Tensor) -> tuple[Tensor, Tensor]:
        pixels = F.interpolate(255 * crops, ENLARGED, mode="bilinear")
        pixels = normalize(pixels, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        early = res2(stem(pixels.contiguous(memory_format=torch.channels_last)))
        return early, res3(early)

    torch.manual_seed(0)
    denoiser, crop = Denoiser(), RandomCrop(CROP)
    optimizer = torch.optim.Adam(denoiser.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, RATE, args.steps, pct_start=0.05, anneal_strategy="linear", cycle_momentum=False
    )
    for _ in trange(args.steps, desc="Training"):
        batch = torch.stack([crop(photos[row]) for row in rng.choice(len(photos), BATCH)])
        noisy, smooth, wanted = (batch / 255).split(3, dim=1)
        pairs = zip(features(denoiser(noisy, smooth)), features(wanted), strict=True)
        early, late = (F.mse_loss(found, true) / true.var() for found, true in pairs)
        optimizer.zero_grad()
        (0.3 * early + late).backward()
        nn.utils.clip_grad_norm_(denoiser.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    args.output.mkdir(parents=True, exist_ok=True)
    weights = {name: value.half().contiguous() for name, value in denoiser.state_dict().items()}
    command = shlex.join(["tools/train_denoiser.py", *sys.argv[1:]])
    save_part(weights, path := args.output / "denoiser.safetensors", DENOISER_VERSION, command)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="coco_mini_train")
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", type=Path, default=Path("output/denoiser"))
    run_guarded(run, parser.parse_args())
