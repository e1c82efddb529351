"""The weight files of small trained parts, such as the mask chooser and the caption tagger."""

import json
from collections.abc import Mapping
from pathlib import Path

from detectron2.utils.file_io import PathManager
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from . import paths  # noqa: F401 (registers ev:// and hf://)
from .errors import check_format_version

# The key under which any weight file of ours has its format version and provenance.
INFO_KEY = "ev_detectron"


def save_part(
    weights: Mapping[str, Tensor], path: Path, version: int, command: str, base: str = ""
) -> None:
    """Write `weights`, with the command that trained them and any `base` that they build on."""
    provenance = {**({"base": base} if base else {}), "commands": [command]}
    info = {"format_version": version, "provenance": provenance}
    path.write_bytes(save(dict(weights), metadata={INFO_KEY: json.dumps(info)}))


def read_part(path: str, version: int) -> dict[str, Tensor]:
    """What `save_part` wrote. Raises `InputError` for a format that is newer than `version`."""
    with safe_open(local := PathManager.get_local_path(path), framework="pt") as file:
        check_format_version(json.loads(file.metadata()[INFO_KEY])["format_version"], version, "It")
    return load_file(local)
