"""Which photo a stored result belongs to. Its record has the photo's "path" and "photo" digest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..data.files.images import MAX_IMAGE_BYTES
from ..errors import InputError
from .image_files import ImageFile
from .store import Record, file_digest


def photo_digest(path: Path) -> str:
    """The SHA-256 of the file's bytes. Raises `InputError` if they cannot be read."""
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            reason = f"it is over the limit of {MAX_IMAGE_BYTES / 1e9:g} GB"
        elif not path.is_file():
            reason = "not a regular file"
        else:
            return file_digest(path.resolve())
    except OSError as error:
        reason = error.strerror or str(error)
    raise InputError(f"Cannot read the image {path}: {reason}.")


def photo_digests(images: Iterable[ImageFile]) -> tuple[dict[str, str], dict[str, str]]:
    """By name, the digests of those that can be read, and the error of each other."""
    digests, failed = {}, {}

    def read(image: ImageFile) -> None:
        try:
            digests[image.name] = photo_digest(image.path)
        except InputError as error:
            failed[image.name] = str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, images))
    return digests, dict(sorted(failed.items()))


def named_as_before(images: list[ImageFile], records: Mapping[str, Record]) -> list[ImageFile]:
    """Given only a part of an earlier input folder, name the images relative to that folder."""
    roots = {_root(record["path"], name) for name, record in records.items() if "path" in record}
    named = []
    for path, name in images:
        given = _root(path, name)
        root = next((folder for folder in (given, *given.parents) if folder in roots), given)
        named.append(ImageFile(path, path.relative_to(root).as_posix()))
    return named if len({image.name for image in named}) == len(named) else images


def current_names(images: Sequence[ImageFile], records: Mapping[str, Record]) -> dict[str, str]:
    """By each record's name, the name that its photo has among `images`, if it is there."""
    by_path, names = {str(path): name for path, name in images}, {name for _, name in images}
    found = {name: by_path.get(record.get("path", ""), name) for name, record in records.items()}
    return {old: new for old, new in found.items() if new in names}


def namesakes(images: Sequence[ImageFile], records: Mapping[str, Record]) -> list[ImageFile]:
    """The earlier photos that are not among `images`, but have the file name of one that is."""
    given, file_names = current_names(images, records), {path.name for path, _ in images}
    others = (ImageFile(Path(records[n].get("path", "")), n) for n in records if n not in given)
    return [image for image in others if image.path.name in file_names and image.path.is_file()]


def require_same_photos(
    folder: Path,
    images: Sequence[ImageFile],
    records: Mapping[str, Record],
    digests: Mapping[str, str],
) -> None:
    """Refuse a photo from another folder that merely has the name of an earlier one.

    A folder counts as moved or copied if at least half of its photos are unchanged.
    """
    names = current_names(images, records)
    net_unchanged: Counter[tuple[Path, Path]] = Counter()
    changed = {}
    for path, name in images:
        record = records.get(name, {})
        if "path" in record and name in digests and names[name] == name:
            move = _root(record["path"], name), _root(path, name)
            unchanged = digests[name] == record["photo"]
            net_unchanged[move] += 1 if unchanged else -1
            if not unchanged:
                changed[move] = name
    for (old, new), name in changed.items():
        if old != new and net_unchanged[old, new] < 0:
            raise InputError(
                f"{folder} holds the result of {old / name}, and {new / name} is another photo of "
                "that name. Give both folders as inputs, choose another `output`, or replace it "
                "with `overwrite=True`."
            )


def require_successors(folder: Path, missing: Sequence[str], failed: Sequence[str] = ()) -> None:
    """Refuse to replace a setup's results if some images would be left with none."""
    for names, state, advice in (
        (missing, "are not among the inputs", "Give them too, or"),
        (failed, "could not be done again", "Mend them and run again. Or take them away, and"),
    ):
        if names:
            raise InputError(
                f"{len(names)} image(s) with results in {folder} {state}, such as {names[0]}. "
                "One folder cannot hold results of two models, settings or versions, so nothing "
                f"was replaced. {advice} delete their results with `drop_missing=True`."
            )


def _root(path: str | Path, name: str) -> Path:
    """The input folder that the photo's name is relative to."""
    return Path(path).parents[name.count("/")]
