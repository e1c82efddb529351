"""Evidence that travels with an image: a file beside it, or its own metadata."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from ...errors import InputError
from ..evidence import Evidence
from .cells import split_tags
from .photo_metadata import captions_and_keywords, embedded_properties, xmp_properties
from .rows import Columns, Row
from .sidecars import Sidecars, read_json_sidecar, read_sidecar
from .tables import Record


def rows_beside(word: str, images: Iterable[Path], columns: Columns) -> Iterator[tuple[int, Row]]:
    """Each row that says something, with its image's index. `word` is one of `BESIDE_IMAGES`."""
    sidecars = Sidecars(f".{word}")
    for index, image in enumerate(images):
        for path in [image] if word == "embedded" else sidecars.of(image):
            try:
                row = BESIDE_IMAGES[word](path, columns)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            if row.evidence or row.replaces:
                yield index, row


def _text_row(path: Path, _: Columns) -> Row:
    return _row(path, read_sidecar(path).splitlines(), [])


def _xmp_row(path: Path, _: Columns) -> Row:
    text = read_sidecar(path)
    return _row(path, *captions_and_keywords(xmp_properties(text) if text.strip() else []))


def _json_row(path: Path, columns: Columns) -> Row:
    content = read_json_sidecar(path)
    if "photoTakenTime" in content:
        # Google Takeout's title is the file's name.
        content.pop("title", None)
    if "subcategory" in content and isinstance(tags := content.get("tags"), str):
        # gallery-dl passes on the tags of image boards, which have spaces between them.
        content["tags"] = tags if "," in tags else tags.split()
    return columns.read_sidecar(Record.of(str(path), content))


def _embedded_row(path: Path, _: Columns) -> Row:
    try:
        with Image.open(path) as stored:
            properties = list(embedded_properties(stored))
    except Exception:  # A damaged file can fail in any way, and is reported when it is predicted.
        properties = []
    return _row(path, *captions_and_keywords(properties))


def _row(path: Path, captions: Sequence[str], keywords: Sequence[str]) -> Row:
    # Programs write the same words into all three standards, and merging drops the repeats.
    evidence = Evidence().merge(Evidence(captions=captions, tags=split_tags(list(keywords))))
    return Row(str(path), path.name, evidence)


# Sources that are no single file, by the word that asks for them.
BESIDE_IMAGES: dict[str, Callable[[Path, Columns], Row]] = {
    "txt": _text_row,
    "xmp": _xmp_row,
    "json": _json_row,
    "embedded": _embedded_row,
}
