import numpy as np
import pytest
import torch
from PIL import Image

from ev_detectron import InputError
from ev_detectron.data import TestMapper, images
from ev_detectron.data.images import open_image, read_image

GREY = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (20, 1))
KINDS = {
    "grey.jpg": Image.fromarray(GREY),
    "cmyk.jpg": Image.fromarray(GREY).convert("CMYK"),
    "palette.gif": Image.fromarray(GREY).convert("P"),
    "alpha.png": Image.fromarray(GREY).convert("RGBA"),
    "colour.webp": Image.fromarray(GREY).convert("RGB"),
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
