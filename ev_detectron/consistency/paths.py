"""Paths through the task graph, whose nodes are domains."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from ..domains import get_domain
from ..errors import InputError

Path = tuple[str, ...]


def path_name(path: Sequence[str]) -> str:
    """A path's name in loss and checkpoint keys, such as "depth_to_normals"."""
    return "_to_".join(path)


def as_path(value: object, key: str) -> Path:
    """A checked path of at least two domains. `key` says where the user gave it."""
    path: Path = ()
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        path = tuple(name.strip().lower() for name in value)
    if len(path) < 2 or any(source == target for source, target in pairwise(path)):
        raise InputError(
            f"{key}: a path lists two or more domains, such as [depth, normals], not {value!r}."
        )
    try:
        whole_image = [name for name in path if get_domain(name).whole_image]
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if whole_image and whole_image != [path[-1]]:
        raise InputError(f"{key}: '{whole_image[0]}' has no pixels, so it can only end a path.")
    if "masks" in path[1:]:
        raise InputError(
            f"{key}: 'masks' has a channel for each object, and can only start a path."
        )
    return path


def steps(paths: Iterable[Sequence[str]]) -> list[Path]:
    """The pairs of domains that the paths pass through, each once."""
    return list(dict.fromkeys(pair for path in paths for pair in pairwise(path)))
