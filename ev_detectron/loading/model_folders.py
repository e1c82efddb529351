"""The folder that `learn` writes: `model.json`, and the weights that it names."""

import json
import os
from pathlib import Path
from typing import Any

from ..errors import InputError, check_format_version

MODEL_FILE, MODEL_FOLDER_VERSION = "model.json", 1
# The config keys whose values are paths inside the folder.
WEIGHT_KEYS = ("MODEL.WEIGHTS", "EVIDENCE.LEARNED.WEIGHTS")


def is_model_folder(name: str | os.PathLike[str]) -> bool:
    """Whether it is a folder with a `model.json`."""
    return os.path.isfile(os.path.join(name, MODEL_FILE))


def read_model_file(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The content of a folder's `model.json`. Raises `InputError` if it is damaged or too new."""
    path = Path(folder, MODEL_FILE)
    try:
        content = json.loads(path.read_bytes())
        is_ours = content["generator"] == "ev_detectron"
    except (ValueError, KeyError, TypeError):
        is_ours = False
    if is_ours:
        check_format_version(content.get("format_version"), MODEL_FOLDER_VERSION, str(path))
    parts = ("settings", "learned_from", "report")
    if not is_ours or not all(isinstance(content.get(part), dict) for part in parts):
        raise InputError(f"{path} is damaged, or was not written by `ev-detectron learn`.")
    return content


def model_folder_keys(folder: str) -> dict[str, Any]:
    """The config values of a folder's model, with the paths that its weights have now."""
    settings = read_model_file(folder)["settings"]
    for key in settings.keys() & set(WEIGHT_KEYS):
        settings[key] = os.path.abspath(os.path.join(folder, str(settings[key])))
        if not os.path.exists(settings[key]):
            raise InputError(f"{settings[key]} is missing. Copy the whole of the model's folder.")
    return settings


def model_folder_of(weights: str) -> Path | None:
    """The model folder that a weight file is in, if it is in one."""
    folder = Path(weights).parent
    return folder if os.path.exists(weights) and is_model_folder(folder) else None
