"""The `images` of a COCO file, as records without labels."""

import reprlib

from ....errors import InputError
from ....evidence.readers.tables import coco_file_name
from ..image_paths import find_images
from .evidence import Record
from .values import Entry, Id, as_id, as_number, entries


def read_images(data: Entry, image_root: str) -> dict[Id, tuple[Record, Entry]]:
    """By id, each image's record and its entry. No image is opened, so a record may lack a size."""
    images: dict[Id, Entry] = {}
    names: dict[Id, str] = {}
    for image in entries(data, "images"):
        image_id = as_id(image.get("id"))
        if image_id is None or not (image.get("file_name") or image.get("coco_url")):
            raise InputError(f"an image needs an id and a file_name: {reprlib.repr(image)}.")
        name = str(coco_file_name(image))
        if names.setdefault(image_id, name) != name:
            raise InputError(f"the images {names[image_id]} and {name} share the id {image_id}.")
        images.setdefault(image_id, image)

    paths = find_images(names.values(), image_root)
    # pycocotools sorts the ids, so they must be of one type.
    as_text = any(isinstance(image_id, str) for image_id in images)
    pairs = {}
    for image_id, image in images.items():
        record: Record = {"file_name": paths[names[image_id]]}
        height, width = as_number(image.get("height")), as_number(image.get("width"))
        # Tools that could not open an image write null, 0 or -1.
        if height and width and min(height, width) >= 1:
            record.update(height=round(height), width=round(width))
        record["image_id"] = str(image_id) if as_text else image_id
        pairs[image_id] = record, image
    return pairs
