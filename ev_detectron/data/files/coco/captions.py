"""A COCO captions file, as the evidence of records."""

from collections import defaultdict

from ....errors import InputError
from ....evidence import Evidence
from ....evidence.readers.file_names import normalize_file_name
from .evidence import Record, merge_evidence
from .image_entries import read_images
from .values import as_id, entries, read_json, reading


def add_captions(records: list[Record], path: str, image_root: str) -> None:
    """Add a captions file. Images that only it lists become records without `annotations`."""
    with reading(path, "captions"):
        data = read_json(path)
        if "annotations" not in data:
            raise KeyError("annotations")
        captions = defaultdict(list)
        for annotation in entries(data, "annotations"):
            if annotation["caption"] is not None:
                captions[as_id(annotation["image_id"])].append(annotation["caption"])
        images = read_images(data, image_root)
        by_id = {as_id(record["image_id"]): record for record in records}
        # Separate exports may number their images differently, so match by name where possible.
        by_name = {normalize_file_name(record["file_name"]): record for record in records}
        for image_id, texts in captions.items():
            if image_id in images:
                listed, _ = images[image_id]
                record = by_name.get(normalize_file_name(listed["file_name"]))
                if record is None:
                    if image_id in by_id:
                        raise InputError(
                            f"image {image_id} is {listed['file_name']} here, but "
                            f"{by_id[image_id]['file_name']} in the instances file."
                        )
                    records.append(record := listed)
            elif (record := by_id.get(image_id)) is None:
                raise InputError(f"a caption is for image {image_id!r}, which no file lists.")
            merge_evidence(record, Evidence(captions=texts))
