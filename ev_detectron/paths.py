"""Path schemes: `ev://` for files that ship with the package, `hf://` for Hugging Face."""

import os
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from detectron2.utils.file_io import PathHandler, PathManager

from .errors import InputError

HUB_PREFIX = "hf://"
_PACKAGE_DIR = Path(__file__).parent
# The commit that a repository's bare name stands for. Stored weights leave out what they share with
# it, so an entry must never change.
PINNED_REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "facebook/sam2.1-hiera-base-plus": "b7320756a13354e7530a63935656d35b2f91a290",
    "facebook/sam2.1-hiera-large": "665f8e2ad61cf5f53d65644ff27c8ee525124610",
    "facebook/sam2.1-hiera-small": "ee5bba1d82bb8749febdf90f45e84b687142ba03",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def shipped_file(relative: str) -> Path:
    """Locate `configs/...` or `weights/...`. A wheel holds `configs/` inside the package."""
    top = relative.split("/")[0]
    return (_PACKAGE_DIR if (_PACKAGE_DIR / top).is_dir() else _PACKAGE_DIR.parent) / relative


def split_revision(name: str) -> tuple[str, str]:
    """The Hugging Face repository and revision of `owner/name` or `owner/name@revision`.

    Without a revision, it is the one in `PINNED_REVISIONS`, or else `main`.
    """
    repository, _, revision = name.partition("@")
    return repository, unquote(revision) or PINNED_REVISIONS.get(repository, "main")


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
    """`hf://owner/name[@revision]/file`, downloaded once into the Hugging Face cache."""

    PREFIX = HUB_PREFIX

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        from huggingface_hub import hf_hub_download

        parts = path.removeprefix(self.PREFIX).split("/", 2)
        if len(parts) != 3:
            raise InputError(f"'{path}' is not of the form hf://owner/name[@revision]/file.")
        repository, revision = split_revision(f"{parts[0]}/{parts[1]}")
        return hf_hub_download(repo_id=repository, filename=parts[2], revision=revision)


PathManager.register_handler(_ShippedHandler(), allow_override=True)
PathManager.register_handler(_HubHandler(), allow_override=True)
# iopath's telemetry prints a traceback on the first read.
PathManager.set_logging(False)
