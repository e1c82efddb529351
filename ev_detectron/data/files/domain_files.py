"""Per-pixel labels as PNG files.

A record names them under "domain_files": {"depth": {"file_name": ..., "scale": 200}}. An entry may
also have an "offset", and a "void" pixel value. "valid_file_name" names a mask for all of them, and
"camera" holds fx, fy, cx and cy as fractions of the image's width and height.
"""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from PIL import Image
from torch import Tensor

from ...domains import Maps, get_domain, stored_origins
from ...domains.maps import centred_camera
from ...errors import InputError
from .coco import Record


def origins(record: Record, domains: Iterable[str]) -> set[str]:
    """The record's stored domains that are among `domains`, or from which those are derived."""
    keys = {"sem_seg_file_name": "sem_seg", "annotations": "masks", "file_name": "rgb"}
    stored = {*record.get("domain_files", {}), *(keys[key] for key in keys if key in record)}
    return {origin for name in domains for origin in stored_origins(name, stored)}


def camera_of(record: Record, height: int, width: int, field_of_view: float) -> Tensor:
    """Return (1, 4) fx, fy, cx and cy in pixels. `field_of_view`, in degrees, is the default."""
    if "camera" in record:
        return torch.tensor([record["camera"]]).float() * torch.tensor([width, height] * 2)
    if path := record.get("point_info_file_name"):
        try:
            with PathManager.open(path, "rb") as file:
                field_of_view = math.degrees(json.load(file)["field_of_view_rads"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not JSON with a field_of_view_rads.") from None
    return torch.tensor([centred_camera(height, width, field_of_view)])


def read_domain(record: Record, name: str, size: tuple[int, int], camera: Tensor) -> Maps:
    """Read one domain's label as `Maps` with N = 1. `size` is the image's (height, width)."""
    domain, entry = get_domain(name), record["domain_files"][name]
    pixels = _read_pixels(entry["file_name"], size)
    if len(pixels) < domain.channels or (name == "depth" and pixels.dtype == torch.uint8):
        needed = "16-bit grey" if name == "depth" else f"{domain.channels} channels"
        raise InputError(f"{entry['file_name']} cannot hold {name}, which takes {needed}.")
    values = _decoded(pixels[None, : domain.channels], entry, name)
    valid = domain.is_valid(values)
    if "void" in entry:
        valid &= (pixels[: domain.channels].int() != entry["void"]).any(dim=0)
    if "valid_file_name" in record:
        valid &= _read_pixels(record["valid_file_name"], size)[0].bool()
    if name == "normals" and values[:, 2:][valid].sum() > 0:
        # Data sets disagree on where z points, but what a camera sees always faces it.
        values[:, 2] *= -1
    return domain.only(Maps.of(values, camera=camera), valid)


def _decoded(pixels: Tensor, entry: Mapping[str, Any], name: str) -> Tensor:
    scale, offset = get_domain(name).encoding
    if pixels.dtype == torch.uint8 and scale == 65535:
        scale = 255
    return (pixels.float() - entry.get("offset", offset)) / entry.get("scale", scale)


def _read_pixels(path: str, size: tuple[int, int]) -> Tensor:
    try:
        with PathManager.open(path, "rb") as file, Image.open(file) as image:
            if image.size != size[::-1]:
                raise InputError(
                    f"it is {image.width}x{image.height}, and its image is {size[1]}x{size[0]}"
                )
            pixels = np.array(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the label {path}: {error}.") from None
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)


def encode_domain(name: str, values: Tensor) -> Image.Image:
    """One image's (C, H, W) values, as a PNG that `read_domain` reads by default."""
    scale, offset = get_domain(name).encoding
    pixels = (values * scale).add_(offset).round_().permute(1, 2, 0)
    if len(values) == 1:
        return Image.fromarray(pixels[..., 0].clamp_(0, 65535).cpu().numpy().astype(np.uint16))
    if len(values) > 3:
        raise InputError(f"A PNG cannot hold the {len(values)} channels of '{name}'.")
    channels = pixels.clamp_(0, 255).byte().cpu().numpy()
    return Image.fromarray(np.pad(channels, ((0, 0), (0, 0), (0, 3 - len(values)))))
