"""Writing a model folder. `model.json` comes last, so a stopped run leaves no half of a model."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from ev_detectron_cli import __version__

from ..errors import InputError
from ..labelling.setups import default_settings, settings_of
from ..loading import export_weights
from ..loading.learned import save_learned
from ..loading.model_folders import (
    MODEL_FILE,
    MODEL_FOLDER_VERSION,
    WEIGHT_KEYS,
    is_model_folder,
    read_model_file,
)
from ..modeling import EvidenceModel
from ..modeling.adapters.hugging_face import HuggingFaceModel
from ..modeling.meta_arch.learned import LearnedModel
from ..modeling.refiners.sam import quiet_transformers

_WEIGHTS, _OLD_WEIGHTS, _OLD_FOLDER = "weights.safetensors", "old.safetensors", "old"
_FILES = (MODEL_FILE, _WEIGHTS, _OLD_WEIGHTS, _OLD_FOLDER)
_DRAFTS = ".learning"
# They follow the machine, and not the model.
_NOT_STORED = ("EVIDENCE.BATCH_SIZE", "EVIDENCE.CPU_THREADS")


def check_output(output: Path, start: CfgNode) -> None:
    """Refuse a folder in which `learn` would replace the starting model or a user's file."""
    if output.exists() and not output.is_dir():
        raise InputError(f"`output` {output} is a file, not a folder.")
    ours = [output.resolve() / name for name in _FILES]
    for weights in (start.MODEL.WEIGHTS, start.EVIDENCE.LEARNED.WEIGHTS):
        if os.path.exists(weights) and any(map(Path(weights).resolve().is_relative_to, ours)):
            raise InputError(f"{output} holds the model to start from. Choose another `output`.")
    if is_model_folder(output):
        read_model_file(output)
    elif not (output / _DRAFTS / "publishing").exists():
        for path in filter(os.path.lexists, ours):
            raise InputError(f"{path} was not written by ev-detectron. Choose another `output`.")


@contextmanager
def drafting(output: Path) -> Iterator[None]:
    """Keep other runs out of the folder. Raises `OSError` now if it cannot be written."""
    is_new = not output.exists()
    (drafts := output / _DRAFTS).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(drafts / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {output}.") from None
    with lock:
        try:
            yield
        finally:
            if not (drafts / "publishing").exists():
                shutil.rmtree(drafts, ignore_errors=True)
            with suppress(OSError):
                if is_new:
                    output.rmdir()


def write_model(
    output: Path, model: EvidenceModel, cfg: CfgNode, record: Mapping[str, Any]
) -> None:
    """Replace the model in a folder that is open for `drafting`.

    Args:
        record: the further entries of `model.json`.
    """
    shutil.rmtree(draft := output / _DRAFTS / "model", ignore_errors=True)
    draft.mkdir()
    defaults = default_settings()
    settings = {
        key: value
        for key, value in settings_of(cfg).items()
        if value != defaults.get(key) and key not in _NOT_STORED
    }
    settings |= dict(zip(WEIGHT_KEYS, _write_weights(model, draft), strict=False))
    content = {"generator": "ev_detectron", "format_version": MODEL_FOLDER_VERSION}
    content |= {"version": __version__, "classes": model.classes.names, **record}
    (draft / MODEL_FILE).write_text(json.dumps(content | {"settings": settings}, indent=1))
    for path in filter(Path.is_file, draft.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    (marker := output / _DRAFTS / "publishing").touch()
    for path in (output / name for name in _FILES):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    for name in (name for name in reversed(_FILES) if (draft / name).exists()):
        (draft / name).replace(output / name)
    marker.unlink()


def _write_weights(model: EvidenceModel, folder: Path) -> list[str]:
    """The names of the files, for `WEIGHT_KEYS`."""
    if not isinstance(model, LearnedModel):
        export_weights(model, folder / _WEIGHTS, exact=True)
        return [_WEIGHTS]
    save_learned(model, folder / _WEIGHTS)
    if not isinstance(model.old, HuggingFaceModel):
        export_weights(model.old, folder / _OLD_WEIGHTS, exact=True)
        return [_OLD_WEIGHTS, _WEIGHTS]
    with quiet_transformers():
        for part in (model.old.stock, model.old.processor):
            part.save_pretrained(folder / _OLD_FOLDER)
    return [_OLD_FOLDER, _WEIGHTS]
