import numpy as np
import pytest
import skimage.data
from PIL import Image

from ev_detectron import load_config
from ev_detectron.data import TestMapper
from ev_detectron.data.restoration import brightened_and_blurred, restored

PHOTO = skimage.data.astronaut()


def test_a_clean_photo_stays_and_a_dark_noisy_one_comes_nearer_to_it():
    assert restored(clean := Image.fromarray(PHOTO)) is clean
    noise = np.random.default_rng(0).normal(0, 10, PHOTO.shape)
    dark = (0.3 * PHOTO + noise).clip(0, 255).astype(np.uint8)
    mended = np.asarray(restored(Image.fromarray(dark)))
    before, after = (1 - np.corrcoef(x.ravel(), PHOTO.ravel())[0, 1] for x in (dark, mended))
    assert after < before / 2 and mended.mean() > 2 * dark.mean()


@pytest.mark.parametrize(("exposure", "noise"), [(1, 15), (0.3, 10)])
def test_the_denoiser_leaves_less_error_than_the_blur(exposure, noise):
    clean = PHOTO[:301, :333]
    noisy = exposure * clean + np.random.default_rng(0).normal(0, noise, clean.shape)
    photo = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    blurred, denoised = (
        1 - np.corrcoef(np.ravel(found), clean.ravel())[0, 1]
        for found in (brightened_and_blurred(photo)[1], restored(photo))
    )
    assert denoised < blurred


def test_arrays_and_files_are_prepared_alike():
    opts = ["EVIDENCE.PHOTOS.RESTORE", True, "EVIDENCE.PHOTOS.MAX_ENLARGEMENT", 1.5]
    mapper, dark = TestMapper(load_config(model="detr-coco", opts=opts)), PHOTO[:200, :300] // 4
    first, second = mapper.from_array(dark), mapper.from_pillow(Image.fromarray(dark))
    assert first["image"].shape == (3, 300, 450) and (first["height"], first["width"]) == (200, 300)
    assert first["image"].equal(second["image"]) and first["refiner_photo"].max() > 200
