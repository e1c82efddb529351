"""Paths through the graph of domains."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from ..domains import get_domain
from ..errors import InputError

Path = tuple[str, ...]


def path_name(path: Sequence[str]) -> str:
    return "_to_".join(path)


def as_path(value: object, key: str) -> Path:
    """A checked path of at least two domains. `key` says where the user gave it."""
    is_list = isinstance(value, list | tuple) and all(isinstance(one, str) for one in value)
    path = tuple(one.strip().lower() for one in value) if is_list else ()  # type: ignore[attr-defined]
    if len(path) < 2 or any(source == target for source, target in pairwise(path)):
        raise InputError(
            f"{key}: a path lists two or more domains, such as [depth, normals], not {value!r}."
        )
    try:
        whole = [name for name in path if get_domain(name).whole_image]
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if whole and whole != [path[-1]]:
        raise InputError(f"{key}: '{whole[0]}' has no pixels, so it can only end a path.")
    if "masks" in path[1:]:
        raise InputError(
            f"{key}: 'masks' has a channel for each object, and can only start a path."
        )
    return path


def steps(paths: Iterable[Sequence[str]]) -> list[Path]:
    """The pairs of domains that the paths pass through, each once."""
    return list(dict.fromkeys(pair for path in paths for pair in pairwise(path)))
