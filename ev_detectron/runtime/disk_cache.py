"""Tensors on disk by key, within a size limit. Any number of processes may share the folder."""

import json
import logging
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from torch.utils import _pytree as pytree

from .fingerprints import digest

logger = logging.getLogger(__name__)

CACHE_VERSION = 1
# The cache never takes the last of a disk.
_LEAST_FREE_BYTES = 5 * 2**30
# The folder is measured again after this part of the limit, to see what other processes wrote.
_RECOUNT_FRACTION = 0.05


def cache_folder() -> Path:
    """`EV_DETECTRON_CACHE`, or else `ev-detectron` in the user's cache folder."""
    usual = os.path.join(os.getenv("XDG_CACHE_HOME") or "~/.cache", "ev-detectron")
    return Path(os.path.expanduser(os.getenv("EV_DETECTRON_CACHE") or usual))


class DiskCache:
    """One kind of entry in `cache_folder`. A damaged entry or a failed write is only a miss.

    The least recently used entries make room, but none that was used since this object was made.
    Otherwise each pass over a data set that does not fit would drop all of the last one.
    """

    def __init__(self, kind: str, gigabytes: float) -> None:
        self._folder = cache_folder() / f"{kind}-v{CACHE_VERSION}"
        self._limit = int(gigabytes * 2**30)
        self._started = time.time_ns()
        self._room, self._is_full = 0, not self._limit

    def get(self, key: str) -> Any:
        """The entry, on the CPU, or None."""
        try:
            tensors = load((path := self._folder / f"{key}.safetensors").read_bytes())
        except (OSError, SafetensorError):
            return None
        if not torch.equal(tensors.pop("checksum", _as_tensor("none")), _checksum(key, tensors)):
            return None
        with suppress(OSError):
            _mark_used(path)
        structure, orders = json.loads(bytes(tensors["layout"].numpy()))
        leaves = [
            tensors[str(i)].permute([order.index(axis) for axis in sorted(order)])
            for i, order in enumerate(orders)
        ]
        return pytree.tree_unflatten(leaves, pytree.treespec_loads(structure))

    def put(self, key: str, entry: Any) -> None:
        """Store a tensor, or nested lists, tuples and dicts of them, if there is room."""
        if self._is_full:
            return
        leaves, structure = pytree.tree_flatten(entry)
        # Kernels round by their input's memory layout, so that is kept too.
        orders = [leaf.dim_order() for leaf in leaves]
        tensors = {
            str(i): leaf.detach().permute(order).cpu().contiguous()
            for i, (leaf, order) in enumerate(zip(leaves, orders, strict=True))
        }
        tensors["layout"] = _as_tensor(json.dumps([pytree.treespec_dumps(structure), orders]))
        content = save({**tensors, "checksum": _checksum(key, tensors)})
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        try:
            # Features give away much of a photo.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._reserve(len(content)):
                draft.write_bytes(content)
                _mark_used(draft)
                draft.replace(self._folder / f"{key}.safetensors")
        except OSError as error:
            self._is_full = True
            with suppress(OSError):
                draft.unlink()
            logger.warning(
                f"Nothing more is cached in {self._folder}: {error.strerror}. "
                "EV_DETECTRON_CACHE names another folder."
            )

    def _reserve(self, size: int) -> bool:
        if size > self._room:
            self._room = self._make_room(max(size, int(_RECOUNT_FRACTION * self._limit)))
        self._is_full = size > self._room
        self._room -= size
        return not self._is_full

    def _make_room(self, wanted: int) -> int:
        """Drop old entries until `wanted` bytes fit. Returns how many of them do."""
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                files.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        on_disk = shutil.disk_usage(self._folder).free - _LEAST_FREE_BYTES
        room = min(self._limit - sum(size for _, size, _ in files), on_disk)
        for used, size, path in sorted(files):
            if room >= wanted or used >= self._started:
                break
            path.unlink(missing_ok=True)
            room += size
        return min(room, wanted)


def _mark_used(path: Path) -> None:
    # A file system's own clock is coarser, and can lag behind ours.
    os.utime(path, ns=(time.time_ns(), time.time_ns()))


def _checksum(key: str, tensors: dict[str, Tensor]) -> Tensor:
    return _as_tensor(digest(key, *(part for pair in sorted(tensors.items()) for part in pair)))


def _as_tensor(text: str) -> Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
