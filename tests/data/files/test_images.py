import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, ImageOps

from ev_detectron import InputError
from ev_detectron.data import TestMapper
from ev_detectron.data.files import images
from ev_detectron.data.files.images import open_image, read_image

ORIENTATION = 274
GREY = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (20, 1))
KINDS = {
    "grey.jpg": Image.fromarray(GREY),
    "cmyk.jpg": Image.fromarray(GREY).convert("CMYK"),
    "palette.gif": Image.fromarray(GREY).convert("P"),
    "alpha.png": Image.fromarray(GREY).convert("RGBA"),
    "colour.webp": Image.fromarray(GREY).convert("RGB"),
    "colour.avif": Image.fromarray(GREY).convert("RGB"),
    "colour.heic": Image.fromarray(GREY).convert("RGB"),
    "alpha.heif": Image.fromarray(GREY).convert("RGBA"),
    "ten_bit_grey.heic": Image.fromarray(GREY.astype(np.uint16) * 257),
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257),
    "deeper.tif": Image.fromarray(GREY.astype(np.int32) * 257),
    "float.tif": Image.fromarray(GREY.astype(np.float32) / 255),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_image_looks_the_same(tmp_path, name):
    KINDS[name].save(tmp_path / name)
    pixels = read_image(tmp_path / name, "RGB")
    assert pixels.shape == (20, 32, 3)
    assert np.abs(pixels - GREY[..., None].astype(int)).max() <= 6


def test_an_avif_is_turned_upright(tmp_path):
    (exif := Image.Exif())[ORIENTATION] = 6
    Image.fromarray(GREY).save(tmp_path / "a.avif", exif=exif)
    assert (
        np.abs(read_image(tmp_path / "a.avif", "RGB")[..., 0] - np.rot90(GREY, -1) * 1.0).max() < 7
    )


def deep_samples(bits, channels):
    """Random samples that fill `bits`, and their 8-bit values."""
    shape = (6, 9) if channels == 1 else (6, 9, channels)
    samples = np.random.default_rng(bits).integers(0, 2**bits, shape, dtype=np.uint16)
    return samples, np.atleast_3d(samples / (2**bits - 1) * 255)


DEEP_WRITERS = {
    "a.png": lambda path, rgb: cv2.imwrite(path, rgb[..., ::-1] if rgb.ndim == 3 else rgb),
    "plain.tif": tifffile.imwrite,
    "big_endian.tif": lambda path, rgb: tifffile.imwrite(path, rgb, byteorder=">"),
    "compressed.tif": lambda path, rgb: tifffile.imwrite(path, rgb, compression="zlib"),
}


@pytest.mark.parametrize("name", DEEP_WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_data_of_any_depth_in_a_16_bit_file_fills_the_range(tmp_path, name, channels):
    for bits in (8, 10, 12, 14, 16):
        samples, expected = deep_samples(bits, channels)
        DEEP_WRITERS[name](tmp_path / name, samples)
        assert np.abs(read_image(tmp_path / name, "RGB") - expected).max() <= 1, bits


@pytest.mark.parametrize("orientation", range(1, 9))
def test_12_bit_colour_is_turned_upright_once(tmp_path, orientation):
    samples, expected = deep_samples(12, 3)
    tifffile.imwrite(tmp_path / "a.tif", samples, extratags=[(ORIENTATION, "H", 1, orientation)])
    reference = Image.fromarray(expected.round().astype(np.uint8))
    reference.getexif()[ORIENTATION] = orientation
    upright = np.asarray(ImageOps.exif_transpose(reference), dtype=int)
    assert np.abs(read_image(tmp_path / "a.tif", "RGB") - upright).max() <= 1


@pytest.mark.parametrize("opaque", [4095, 65_535])
def test_12_bit_colour_keeps_its_transparency(tmp_path, opaque):
    bgra = np.array([[[0, 0, 4095, 0], [0, 0, 4095, opaque]]], np.uint16)
    cv2.imwrite(tmp_path / "a.png", bgra)
    assert read_image(tmp_path / "a.png", "RGB").tolist() == [[[255, 255, 255], [255, 0, 0]]]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_dark_16_bit_photo_stays_dark(tmp_path, channels):
    samples, _ = deep_samples(12, channels)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tifffile.imwrite(tmp_path / "developed.tif", samples, iccprofile=profile)
    tifffile.imwrite(tmp_path / "widened.tif", samples // 257 * 257)
    samples[0, 0] = 20_000
    tifffile.imwrite(tmp_path / "one_lamp.tif", samples)
    for path in tmp_path.iterdir():
        expected = np.atleast_3d(tifffile.imread(path) / 257)
        assert np.abs(read_image(path, "RGB") - expected).max() <= 1, path.name


@pytest.mark.parametrize(("bits", "compression"), [(12, None), (12, "zlib"), (16, None)])
def test_planes_that_would_be_scrambled_are_refused(tmp_path, bits, compression):
    planes = deep_samples(bits, 3)[0].transpose(2, 0, 1)
    layout = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", planes, **layout)
    with pytest.raises(InputError, match=r"a\.tif: its 16-bit colours are in separate planes"):
        open_image(tmp_path / "a.tif")


def test_what_is_transparent_is_white_and_not_what_it_hides(tmp_path):
    Image.fromarray(np.array([[[200, 0, 0, 0], [200, 0, 0, 255]]], np.uint8)).save(
        tmp_path / "a.png"
    )
    assert read_image(tmp_path / "a.png", "RGB").tolist() == [[[255, 255, 255], [200, 0, 0]]]


def test_files_past_a_limit_are_refused_from_their_header(tmp_path):
    Image.new("1", (12_000, 10_001)).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="limit of 120,000,000 pixels"), pytest.warns(Warning):
        open_image(path)
    with path.open("r+b") as file:
        file.truncate(images.MAX_IMAGE_BYTES + 1)
    with pytest.raises(InputError, match=r"a\.png: it is over the limit of 1 GB"):
        open_image(path)


def test_resizing_before_the_array_gives_the_same_input(new_cfg, image_folder):
    mapper, path = TestMapper(new_cfg("INPUT.MIN_SIZE_TEST", 37)), image_folder / "test_1.png"
    ours, expected = (
        mapper.from_pillow(open_image(path)),
        mapper.from_array(read_image(path, "BGR")),
    )
    assert torch.equal(ours.pop("image"), expected.pop("image"))
    assert ours == expected


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_heic_photo_is_turned_once(tmp_path, orientation):
    stored, exif = Image.new("RGB", (64, 32)), Image.Exif()
    stored.paste("white", (0, 0, 16, 16))
    exif[ORIENTATION] = orientation
    for name in ("a.heic", "a.png"):
        stored.save(tmp_path / name, exif=exif.tobytes())
    heic, png = (read_image(tmp_path / name, "L") > 127 for name in ("a.heic", "a.png"))
    assert np.array_equal(heic, png)


def test_a_ten_bit_heic_photo_keeps_its_colours(tmp_path):
    samples = np.full((32, 32, 3), (200 * 257, 100 * 257, 30 * 257), np.uint16)
    pillow_heif.from_bytes("RGB;16", (32, 32), samples.tobytes()).save(tmp_path / "a.hif")
    assert np.allclose(read_image(tmp_path / "a.hif", "RGB"), (200, 100, 30), atol=4)
