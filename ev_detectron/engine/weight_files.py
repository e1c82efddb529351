"""Reading weight files of every kind into Detectron2's checkpoint dict, without running code."""

import json
import pickle
import re
from typing import Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from safetensors import safe_open

from ..errors import InputError, check_format_version
from .hub_trunks import rename_detr, rename_dinov2, rename_resnet

# The entry of a checkpoint, or of safetensors metadata, that holds our own data.
INFO_KEY = "ev_detectron"
WEIGHTS_VERSION = 1


def read_weights(path: str, *, key: str = "MODEL.WEIGHTS") -> dict[str, Any]:
    """A dict with "model", and `INFO_KEY` for files of ours. Downloads the file if need be."""
    try:
        local = PathManager.get_local_path(path)
    except InputError:
        raise
    except Exception as error:  # Each handler has errors of its own.
        advice = f"set {key} to its path"
        if path.startswith("hf://"):
            advice = "copy that machine's Hugging Face cache (HF_HOME) here"
        raise InputError(
            f"Cannot download the weights {path} ({_first_line(error)}). Fetch them on a machine "
            f"that can, and {advice}."
        ) from None
    if not PathManager.isfile(local):
        raise InputError(f"The weights {path} do not exist. Put them there, or set {key}.")
    suffix = path.rsplit(".", 1)[-1].lower()
    try:
        checkpoint = {"safetensors": _read_safetensors, "pkl": _read_pickle}.get(
            suffix, _read_torch
        )(local)
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        reason = _first_line(error)
        raise InputError(f"{path} is damaged, or holds more than weights: {reason}") from None
    if INFO_KEY in checkpoint:
        check_format_version(checkpoint[INFO_KEY].get("format_version"), WEIGHTS_VERSION, path)
    elif path.startswith("hf://"):
        checkpoint[INFO_KEY] = {"provenance": {"base": path}}
    return checkpoint


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def _read_torch(path: str) -> dict[str, Any]:
    # Detectron2's hooks can leave NumPy scalars in a checkpoint.
    scalar: Any = np.float64(0).__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    with torch.serialization.safe_globals([scalar, np.dtype, *dtypes]):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    return loaded if "model" in loaded else {"model": loaded}


class _ArraysOnly(pickle.Unpickler):
    _ALLOWED = re.compile(
        r"numpy\.(ndarray|dtype)|numpy\._?core\.(multiarray\.(_reconstruct|scalar)"
        r"|numeric\._frombuffer)|collections\.OrderedDict|_codecs\.encode"
    )

    def find_class(self, module: str, name: str) -> Any:
        if not self._ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def _read_pickle(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        data = _ArraysOnly(file, encoding="latin1").load()
    if "model" in data:
        return data
    # Caffe2 blobs, whose names Detectron2 converts.
    blobs = {k: v for k, v in data.get("blobs", data).items() if not k.endswith("_momentum")}
    return {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}


def _read_safetensors(path: str) -> dict[str, Any]:
    with safe_open(path, framework="pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
    if INFO_KEY in metadata:
        info = json.loads(metadata[INFO_KEY])
        base = info.get("provenance", {}).get("base")
        if base and not base.startswith("hf://"):
            raise InputError(f"{path} builds on '{base}', which is not on Hugging Face.")
        return {"model": tensors, INFO_KEY: info, "needs_base": base}
    if resnet := rename_resnet(tensors):
        return {"model": resnet, "hub_trunk": "ResNet", "beside_trunk": rename_detr(tensors)}
    if "encoder.layer.0.layer_scale1.lambda1" in tensors:
        return {"model": rename_dinov2(tensors), "hub_trunk": "DINOv2"}
    return {"model": tensors}
