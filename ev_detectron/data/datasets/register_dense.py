"""Registering data sets with per-pixel labels by domain, and variants of any data set."""

import os
from collections.abc import Mapping, Sequence

from detectron2.data import DatasetCatalog, MetadataCatalog

from ...domains import get_domain
from ...errors import require
from ..files.coco import Record
from ..files.images import image_size
from ..files.label_files import read_lines
from .register import (
    check_registered,
    check_unregistered,
    load_label_maps,
    replace_metadata,
    require_paths,
    set_label_map_metadata,
)
from .taskonomy import TASKONOMY_CLASSES, load_taskonomy


def register_dense_maps(
    name: str,
    *,
    images: str,
    domains: Mapping[str, str],
    depth_scale: float = 1000,
    camera: Sequence[float] = (),
    labels: str = "",
    classes: str | Sequence[str] = (),
    split: str = "",
    ignore_label: int = 255,
) -> None:
    """Register a folder of images, and for each domain a folder of PNGs of the same names.

    Args:
        domains: the folders by domain. Their PNGs are encoded as `predict` writes them.
        depth_scale: a depth PNG's units per metre. 0 marks a hole.
        camera: fx, fy, cx and cy in pixels, as OpenCV gives them.
        labels, classes, split, ignore_label: as for `register_label_maps`.
    """
    demands = {
        "needs its domains' folders by name, such as {depth: folder}": isinstance(domains, Mapping),
        "needs a depth scale above 0": _is_number(depth_scale) and depth_scale > 0,
        "needs a camera of four numbers: fx, fy, cx, cy": not camera
        or (len(camera) == 4 and all(map(_is_number, camera)) and min(camera[:2]) > 0),
    }
    require(f"The data set '{name}' ", demands)
    folders = {get_domain(key.lower()).name: os.path.expanduser(domains[key]) for key in domains}
    require(f"The data set '{name}' ", {"takes sem_seg as its labels": "sem_seg" not in folders})

    check_unregistered(name)
    set_label_map_metadata(name, images, classes, ignore_label)

    def load() -> list[Record]:
        label_maps = load_label_maps(name, images, labels, classes, split) if labels else []
        records = {record["file_name"]: record for record in label_maps}
        for domain, folder in folders.items():
            encoding = {"scale": depth_scale} if domain == "depth" else {}
            for paired in load_label_maps(name, images, folder, split=split):
                path = paired.pop("sem_seg_file_name", None)
                record = records.setdefault(paired["file_name"], paired)
                files = record.setdefault("domain_files", {})
                if path:
                    files[domain] = {"file_name": path, **encoding}
        if camera:
            for record in records.values():
                record["camera"] = normalized_camera(camera, *image_size(record["file_name"]))
        return list(records.values())

    DatasetCatalog.register(name, load)


def normalized_camera(camera: Sequence[float], width: int, height: int) -> list[float]:
    """Convert OpenCV's fx, fy, cx and cy in pixels to fractions of the width and height.

    OpenCV's origin is the first pixel's centre, and that of records is its corner.
    """
    fx, fy, cx, cy = camera
    return [fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height]


def register_taskonomy(name: str, *, taskonomy: str, buildings: str | Sequence[str] = ()) -> None:
    """Register a download of Taskonomy, with whichever domains it has.

    Args:
        taskonomy: the folder that it was downloaded into.
        buildings: their names, or a text file with one a line. By default, all.
    """
    check_unregistered(name)

    def load() -> list[Record]:
        listing = buildings if isinstance(buildings, str) else ""
        require_paths(name, taskonomy, listing)
        return load_taskonomy(taskonomy, read_lines(listing) if listing else buildings)

    DatasetCatalog.register(name, load)
    # Its label 0 means "uncertain", and 1 is the background.
    classes = TASKONOMY_CLASSES.split(",")
    MetadataCatalog.get(name).set(stuff_classes=classes, ignore_label=0, first_label=1)


def register_variant(
    name: str, *, source: str, count: int = 0, blur: float = 0.0, repeat: int = 1
) -> None:
    """Register another data set's images: fewer of them, blurred, or each several times.

    Args:
        count: how many to take, evenly spaced. By default, all.
        blur: the sigma of a Gaussian, in pixels. Labels stay sharp.
        repeat: how often each image is listed, to weight a small set beside a large one.
    """
    check_unregistered(name)
    check_registered(source)
    demands = {
        "needs a whole count from 0": isinstance(count, int) and count >= 0,
        "needs a blur from 0 to 100": _is_number(blur) and 0 <= blur <= 100,
        "needs a whole repeat from 1 to 10000": isinstance(repeat, int) and 1 <= repeat <= 10_000,
    }
    require(f"The data set '{name}' ", demands)

    def copy_metadata() -> None:
        known = MetadataCatalog.get(source).as_dict()
        not_copied = ("name", "config_files", "json_file")
        replace_metadata(name, **{k: v for k, v in known.items() if k not in not_copied})

    def load() -> list[Record]:
        records = DatasetCatalog.get(source)
        # A user's data set learns its classes as it loads.
        copy_metadata()
        enough = {f"has only {len(records)} images, not {count}": count <= len(records)}
        require(f"The data set '{source}' ", enough)
        taken = [records[i * len(records) // count] for i in range(count)] if count else records
        return [{**record, "blur": blur} for record in taken] * repeat

    DatasetCatalog.register(name, load)
    copy_metadata()


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)
