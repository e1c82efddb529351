"""Reading weight files of every kind into Detectron2's checkpoint dict, without running code."""

import argparse
import io
import json
import pickle
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from safetensors import safe_open

from ..errors import InputError, check_format_version, first_line
from ..trained_parts import INFO_KEY
from .hub_trunks import rename_detr, rename_dinov2, rename_resnet

# The entry of a checkpoint, or of safetensors metadata, that holds our own data.
WEIGHTS_VERSION = 1
# Detectron2's way to ask that a file's keys be matched to the model's by their endings.
_HEURISTICS_QUERY = re.compile(r"[?&]matching_heuristics=(True|False)$")


def read_weights(path: str, *, key: str = "MODEL.WEIGHTS") -> dict[str, Any]:
    """Read a weight file, downloading it if need be.

    Args:
        key: the config key that named the file, for error messages.

    Returns:
        A checkpoint, with the tensors by name under "model", and `INFO_KEY` if we wrote it.
    """
    checkpoint = _read(path, key, _read_by_suffix)
    weights = checkpoint["model"]
    entries = weights if isinstance(weights, dict) else {"model": weights}
    for name, value in entries.items():
        if not isinstance(value, torch.Tensor | np.ndarray):
            raise InputError(
                f"{path} is not in Detectron2's layout: its entry '{name}' is no tensor. Save the "
                "weights alone, as `torch.save(model.state_dict(), path)` does."
            )
    return checkpoint


def read_header(path: str) -> dict[str, Any]:
    """Read a checkpoint's `INFO_KEY` and the names under "model", but none of its tensors' data.

    Both are empty for a plain pickle, which cannot be read in part and which we never write.
    """
    return _read(path, "MODEL.WEIGHTS", _read_header)


def stored_class_names(checkpoint: dict[str, Any]) -> list[str]:
    """The class names of a checkpoint or header, or [] if it has none."""
    return checkpoint.get(INFO_KEY, {}).get("class_names", [])


def _read(path: str, key: str, reader: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    if query := _HEURISTICS_QUERY.search(path):
        heuristics = {"matching_heuristics": True} if query[1] == "True" else {}
        return _read(path[: query.start()], key, reader) | heuristics
    try:
        local = PathManager.get_local_path(path)
    except InputError:
        raise
    except Exception as error:  # Each handler has errors of its own.
        advice = f"set {key} to its path"
        if path.startswith("hf://"):
            advice = "copy that machine's Hugging Face cache (HF_HOME) here"
        raise InputError(
            f"Cannot download the weights {path} ({first_line(error)}). Fetch them on a machine "
            f"that can, and {advice}."
        ) from None
    if not PathManager.isfile(local):
        raise InputError(f"The weights {path} do not exist. Put them there, or set {key}.")
    try:
        checkpoint = reader(local)
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        reason = f"it refers to {refused[1]}" if refused else first_line(error)
        raise InputError(f"{path} is damaged, or holds more than weights: {reason}") from None
    if INFO_KEY in checkpoint:
        check_format_version(checkpoint[INFO_KEY].get("format_version"), WEIGHTS_VERSION, path)
    elif path.startswith("hf://"):
        checkpoint[INFO_KEY] = {"provenance": {"base": path}}
    return checkpoint


def _read_by_suffix(path: str) -> dict[str, Any]:
    readers = {"safetensors": _read_safetensors, "pkl": _read_pickle, "pyth": _read_pycls}
    return readers.get(path.rsplit(".", 1)[-1].lower(), _read_torch)(path)


def _read_header(path: str) -> dict[str, Any]:
    if not path.lower().endswith(".safetensors"):
        return _read_torch(path, mmap=True) if _is_torch_archive(path) else {"model": []}
    with safe_open(path, framework="pt") as file:
        info = (file.metadata() or {}).get(INFO_KEY)
        return {"model": file.keys()} | ({INFO_KEY: json.loads(info)} if info else {})


def _is_torch_archive(path: str) -> bool:
    """Whether it is a ZIP file, which `torch.save` writes under any name."""
    with open(path, "rb") as file:
        return file.read(4) == b"PK\3\4"


def _load_tensors(file: str | IO[bytes], mmap: bool = False) -> Any:
    """`torch.load` of tensors, and of the plain data that training scripts save beside them."""
    builders: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    # NumPy 1 and 2 keep these in different modules.
    allowed: list[Any] = [
        (builder, f"numpy.{module}.multiarray.{builder.__name__}")
        for builder in builders
        for module in ("core", "_core")
    ]
    allowed += [type(np.dtype(code)) for code in f"?U{np.typecodes['AllInteger']}efd"]
    with torch.serialization.safe_globals([*allowed, np.ndarray, np.dtype, argparse.Namespace]):
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)


def _read_torch(path: str, mmap: bool = False) -> dict[str, Any]:
    loaded = _load_tensors(path, mmap)
    return loaded if "model" in loaded else {"model": loaded}


def _read_pycls(path: str) -> dict[str, Any]:
    state = _load_tensors(path)["model_state"]
    weights = {k: v for k, v in state.items() if not k.endswith("num_batches_tracked")}
    return {"model": weights, "matching_heuristics": True}


class _ArraysOnly(pickle.Unpickler):
    _ALLOWED = re.compile(
        r"numpy\.(ndarray|dtype)|numpy\._?core\.(multiarray\.(_reconstruct|scalar)"
        r"|numeric\._frombuffer)|collections\.OrderedDict|_codecs\.encode"
        r"|torch\._utils\._rebuild_(tensor_v2|parameter)"
    )

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            # PyTorch's function would unpickle anything, and onto the tensor's old device.
            return lambda data: _load_tensors(io.BytesIO(data))
        if not self._ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def _read_pickle(path: str) -> dict[str, Any]:
    if _is_torch_archive(path):
        return _read_torch(path)
    with open(path, "rb") as file:
        data = _ArraysOnly(file, encoding="latin1").load()
    if "model" in data:
        return data
    if any(isinstance(value, torch.Tensor) for value in data.values()):
        return {"model": data}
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
