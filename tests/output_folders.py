"""Reading what a command left in its output folder."""

import json


def contents(folder, *, hidden=True):
    """Each file's bytes, by its relative path."""
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {name: p.read_bytes() for name, p in files.items() if hidden or name[0] != "."}


def predictions(folder):
    return json.loads((folder / "predictions.json").read_text())


def listed(folder):
    return [image["file_name"] for image in predictions(folder)["images"]]
