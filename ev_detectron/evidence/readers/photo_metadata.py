"""Captions and keywords in EXIF, IPTC and XMP, and in the JSON that programs make of them."""

import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from PIL import ImageFile, IptcImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from ...errors import InputError
from ..evidence import MAX_CAPTION_CHARACTERS
from ..text.words import fold
from .tables import decode

# By their folded names in XMP, in ExifTool's output and on photo sites.
_PROPERTIES = {
    "captions": "description caption captionabstract imagedescription usercomment xpcomment title "
    "xptitle xpsubject objectname headline alttextaccessibility alt alttext altdescription",
    "tags": "subject keywords xpkeywords tags hashtags",
}
_FIELDS = {name: field for field, names in _PROPERTIES.items() for name in names.split()}
# Keywords with their parents, as in "Animals|Dog", from Lightroom, digiKam and Windows.
_KEYWORD_TREES = ("hierarchicalsubject", "tagslist", "lastkeywordxmp")
_IPTC_PROPERTIES = {120: "Caption", 5: "ObjectName", 105: "Headline", 25: "Keywords"}
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_BOILERPLATE = re.compile(
    r"""
    (?-i:[A-Z]{2,}\ ){0,2}digital\ (\w+\ )?camera | sony\ dsc | samsung(\ camera\ pictures|\ csc)?
    | (default|untitled|screenshot|image|picture|photo|camera|user\ ?comments?|binary\ comment)
    | (created|processed|made|edited)\ with\ \w+(\ with\ \w+\ preset)?
    | <.*> | \(binary\ data.* | dcim[\\/].* | [\ ?.*_-]*
    # A file's name, or a code such as IMG_1234 or Exif_JPEG_420.
    | .*\.(jpe?g|png|gif|webp|hei[cf]|avif|tiff?|bmp|dng|cr[23]|nef|arw) | [^\s\d]*\d\S* | exif_\w+
    # Settings, which phones write as JSON or as "filter: 0; sceneMode: Food".
    | \{.* | ([\w\ -]{1,30}[:=][^;:=]*;\ ?){2}.* | (\w+=\S*\ ){2}.*
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Image generators follow their prompt with what is not to be in the picture.
_AFTER_PROMPT = re.compile(r"\n(Negative prompt|Steps): ")
_HTML_TAG = re.compile(r"</?(a|b|i|p|br|em|strong|span|div)\b[^<>]*>", re.IGNORECASE)

Property = tuple[str, Any]


def property_field(name: str) -> str | None:
    """Whether a property holds "captions" or "tags". It may have a group, as in "XMP:Title"."""
    return _FIELDS.get(fold(name.rpartition(":")[2]))


def written_captions(value: Any) -> list[str]:
    """The captions in a property's value, without what cameras and programs fill in."""
    texts = (_AFTER_PROMPT.split(text.partition("\0")[0])[0] for text in texts_in(value))
    captions = (html.unescape(_HTML_TAG.sub(" ", text)).strip() for text in texts)
    return [
        caption
        for caption in captions
        if len(caption) <= MAX_CAPTION_CHARACTERS
        and not re.search(r"[\x00-\x08\x0e-\x1f]", caption)
        and not _BOILERPLATE.fullmatch(" ".join(caption.split()))
    ]


def texts_in(value: Any) -> list[str]:
    """The strings of a property. Sites give a keyword as an object, with its name inside."""
    if isinstance(value, dict):
        keys = ("name", "title", "tag", "text", "_content")
        value = next((value[key] for key in keys if key in value), None)
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    if isinstance(value, bytes):
        return [decode(value)]
    return [value] if isinstance(value, str) else []


def captions_and_keywords(properties: Iterable[Property]) -> tuple[list[str], list[str]]:
    """What the properties of one photo say of it."""
    values: dict[str | None, list[Any]] = {"captions": [], "tags": [], "trees": [], "camera": []}
    for name, value in properties:
        other = "camera" if name in ("Make", "Model") else None
        kind = "trees" if fold(name) in _KEYWORD_TREES else property_field(name) or other
        values.setdefault(kind, []).append(value)
    # Some cameras give their own name as the description, and "Apple" is also a class.
    camera = [text.strip("\0") for text in texts_in(values["camera"])]
    names = set(map(fold, [*camera, "".join(camera[:2])]))
    captions = [text for text in written_captions(values["captions"]) if fold(text) not in names]
    leaves = [re.split(r"[|/]", path)[-1] for path in texts_in(values["trees"])]
    return captions, [word.strip("\0") for word in texts_in(values["tags"])] or leaves


def embedded_properties(image: ImageFile.ImageFile) -> Iterator[Property]:
    """The properties in a photo's EXIF, IPTC and XMP, and in a PNG's text."""
    exif = image.getexif()
    for tag in (Tag.XPComment, Tag.XPTitle, Tag.XPSubject, Tag.XPKeywords):
        text = exif.get(tag, "")
        yield tag.name, text if isinstance(text, str) else bytes(text).decode("utf-16-le", "ignore")
    for tag in (Tag.ImageDescription, Tag.Make, Tag.Model):
        yield tag.name, _exif_bytes(exif.get(tag))
    comment = exif.get_ifd(IFD.Exif).get(Tag.UserComment) or exif.get(Tag.UserComment)
    yield "UserComment", _user_comment(_exif_bytes(comment))
    # A damaged block must not cost the others.
    with suppress(OSError, SyntaxError):
        iptc = IptcImagePlugin.getiptcinfo(image) or {}
        yield from ((name, iptc.get((2, number))) for number, name in _IPTC_PROPERTIES.items())
    yield from ((name, image.info.get(name)) for name in ("Description", "Title"))
    with suppress(InputError):
        yield from xmp_properties(image.info.get("xmp") or b"")


def _exif_bytes(value: Any) -> bytes:
    # Pillow reads EXIF's strings as Latin-1, whatever they are.
    data = value.encode("latin-1", "ignore") if isinstance(value, str) else value
    return data if isinstance(data, bytes) else b""


def _user_comment(data: bytes) -> str:
    """EXIF's UserComment names its character set in its first 8 bytes. Some programs omit them."""
    charset, text = data[:8].rstrip(b"\0 ").upper(), data[8:]
    if charset == b"UNICODE":
        # Programs disagree on the byte order. In English, the high bytes are zeros.
        big_endian = text[::2].count(0) > text[1::2].count(0)
        decoded = text.decode("utf-16-be" if big_endian else "utf-16-le", "ignore")
        return decoded.removeprefix("\N{BYTE ORDER MARK}")
    if charset == b"JIS":
        return text.decode("iso2022_jp", "ignore")
    return decode(text if charset in (b"ASCII", b"") else data)


def xmp_properties(packet: bytes | str) -> Iterator[Property]:
    """The properties of an XMP packet, by their names without the namespace."""
    text = packet if isinstance(packet, str) else decode(packet)
    try:
        root = ElementTree.fromstring(text.strip("\0 \r\n\t"))
    except (ParseError, DefusedXmlException) as error:
        raise InputError(f"This is not XMP ({error}).") from None
    # Descriptions further down are of presets, regions and the documents that went into this one.
    for description in next(root.iter(f"{_RDF}RDF"), ()):
        values = [*description.items(), *((item.tag, _xmp_value(item)) for item in description)]
        yield from ((name.rpartition("}")[2], value) for name, value in values)


def _xmp_value(element: Element) -> list[str]:
    """A text, the items of a list, or of a text in several languages the English one."""
    items = [item for item in element.iterfind(f"*/{_RDF}li") if (item.text or "").strip()]
    if element.find(f"{_RDF}Alt") is not None:
        languages = {item.get(_LANGUAGE, "").lower()[:2]: item for item in reversed(items)}
        items = [languages[key] for key in ("en", "x-") if key in languages][:1] or items[:1]
    return [item.text or "" for item in items or [element]]
