"""Evidence that travels with an image: a text file beside it, or its own metadata."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from ...errors import InputError
from ..evidence import MAX_CAPTION_CHARACTERS, MAX_CAPTIONS, Evidence
from .rows import Row, split_tags
from .tables import decode

_MAX_TEXT_BYTES = 4 * MAX_CAPTIONS * MAX_CAPTION_CHARACTERS
_IPTC_KEYWORDS, _IPTC_CAPTION = (2, 25), (2, 120)


def text_files(image: Path) -> list[Path]:
    """`a.txt` and `a.jpg.txt`, if they exist."""
    stems, suffixes = (image.stem, image.name), (".txt", ".TXT")
    paths = (image.with_name(stem + suffix) for stem in stems for suffix in suffixes)
    return [path for path in paths if os.path.isfile(path)]


def text_file_rows(image: Path) -> Iterator[Row]:
    """A row for each of the image's `text_files`, with one caption for each line."""
    for path in text_files(image):
        if path.stat().st_size > _MAX_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {_MAX_TEXT_BYTES:,} bytes.")
        yield _row(path, decode(path.read_bytes()).splitlines(), [])


def embedded_rows(image: Path) -> Iterator[Row]:
    """The caption and keywords in EXIF, IPTC and XMP, and a PNG's description."""
    try:
        with Image.open(image) as stored:
            found = list(_metadata(stored))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        # The error is reported when the image is read for prediction.
        return
    captions = [caption.strip("\0") for texts, _ in found for caption in texts]
    yield _row(image, captions, [keyword for _, words in found for keyword in words])


def _row(path: Path, captions: list[str], keywords: list[str]) -> Row:
    try:
        # Programs write the same words into all three standards, and merging drops the repeats.
        evidence = Evidence().merge(Evidence(captions=captions, tags=split_tags(keywords)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Row(str(path), path.name, evidence)


def _metadata(image: ImageFile.ImageFile) -> Iterator[tuple[list[str], list[str]]]:
    """Captions and keywords, by standard."""
    exif, tags = image.getexif(), ExifTags.Base

    def windows(tag: int) -> list[str]:
        value = exif.get(tag, b"")
        return [
            value
            if isinstance(value, str)
            else bytes(value).decode("utf-16-le", "ignore").strip("\0")
        ]

    yield windows(tags.XPComment) + windows(tags.XPTitle), windows(tags.XPKeywords)
    # Pillow reads these bytes as Latin-1, whatever they are.
    yield [decode(text.encode("latin-1")) for text in _texts(exif.get(tags.ImageDescription))], []
    iptc = IptcImagePlugin.getiptcinfo(image) or {}
    yield _texts(iptc.get(_IPTC_CAPTION)), _texts(iptc.get(_IPTC_KEYWORDS))
    yield _texts(image.info.get("Description")), []
    described = image.getxmp().get("xmpmeta", {}).get("RDF", {}).get("Description", [])
    for description in described if isinstance(described, list) else [described]:
        if isinstance(description, dict):
            yield _texts(description.get("description")), _texts(description.get("subject"))


def _texts(value: Any) -> list[str]:
    """The strings in a value, however XMP nests it."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "lang"]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return (
        [decode(value)] if isinstance(value, bytes) else [value] if isinstance(value, str) else []
    )
