"""Path schemes: `ev://` for files that ship with the package, `hf://` for Hugging Face."""

import os
from pathlib import Path
from typing import IO, Any

from detectron2.utils.file_io import PathHandler, PathManager

from .errors import InputError

_PACKAGE_DIR = Path(__file__).parent


def shipped_file(relative: str) -> Path:
    """Locate `configs/...` or `weights/...`. A wheel holds `configs/` inside the package."""
    top = relative.split("/")[0]
    return (_PACKAGE_DIR if (_PACKAGE_DIR / top).is_dir() else _PACKAGE_DIR.parent) / relative


class _ReadOnlyHandler(PathHandler):
    PREFIX: str

    def _get_supported_prefixes(self) -> list[str]:
        return [self.PREFIX]

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **kwargs: Any) -> IO[Any]:
        return open(self._get_local_path(path), mode, buffering, **kwargs)

    def _isfile(self, path: str, **kwargs: Any) -> bool:
        return os.path.isfile(self._get_local_path(path))


class _ShippedHandler(_ReadOnlyHandler):
    PREFIX = "ev://"

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        return str(shipped_file(path.removeprefix(self.PREFIX)))


class _HubHandler(_ReadOnlyHandler):
    """`hf://owner/name/file`, downloaded once into the Hugging Face cache."""

    PREFIX = "hf://"

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        from huggingface_hub import hf_hub_download

        parts = path.removeprefix(self.PREFIX).split("/", 2)
        if len(parts) != 3:
            raise InputError(f"'{path}' is not of the form hf://owner/name/file.")
        return hf_hub_download(repo_id=f"{parts[0]}/{parts[1]}", filename=parts[2])


PathManager.register_handler(_ShippedHandler(), allow_override=True)
PathManager.register_handler(_HubHandler(), allow_override=True)
# iopath's telemetry prints a traceback on the first read.
PathManager.set_logging(False)
