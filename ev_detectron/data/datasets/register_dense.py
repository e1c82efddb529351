"""Registering data sets with dense labels, and variants of any data set."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from detectron2.data import DatasetCatalog, MetadataCatalog

from ...domains import get_domain
from ...errors import require
from ..files.coco import Record
from ..files.images import image_size
from ..files.label_files import pair_files, read_lines
from .register import check_registered, check_unregistered, register_label_maps, require_paths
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
        depth_scale: a depth PNG's units a metre. 0 marks a hole.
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

    def pairs(folder: str) -> list[Record]:
        require_paths(name, images, folder, split)
        return pair_files(images, folder, read_lines(split) if split else None)

    def load() -> list[Record]:
        records = {record["file_name"]: record for record in load_label_maps()}
        for domain, folder in folders.items():
            encoding = {"scale": depth_scale} if domain == "depth" else {}
            for paired in pairs(folder):
                path = paired.pop("sem_seg_file_name", None)
                files = records.setdefault(paired["file_name"], paired).setdefault(
                    "domain_files", {}
                )
                files |= {domain: {"file_name": path, **encoding}} if path else {}
        for record in records.values() if camera else ():
            record["camera"] = camera_shares(camera, *image_size(record["file_name"]))
        return list(records.values())

    register_label_maps(
        name, images=images, labels=labels, classes=classes, split=split, ignore_label=ignore_label
    )
    label_maps = DatasetCatalog.pop(name)
    load_label_maps = label_maps if labels else list
    DatasetCatalog.register(name, load)


def camera_shares(camera: Sequence[float], width: int, height: int) -> list[float]:
    """OpenCV counts from the first pixel's centre, and records from its corner."""
    fx, fy, cx, cy = camera
    return [fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height]


def register_taskonomy(name: str, *, taskonomy: str, buildings: str | Sequence[str] = ()) -> None:
    """
    Args:
        taskonomy: the folder that it was downloaded into.
        buildings: their names, or a text file with one a line. By default, all.
    """
    check_unregistered(name)
    DatasetCatalog.register(name, partial(_load_taskonomy, name, taskonomy, buildings))
    # Its label 0 means "uncertain", and 1 is the background.
    classes = TASKONOMY_CLASSES.split(",")
    MetadataCatalog.get(name).set(stuff_classes=classes, ignore_label=0, first_label=1)


def _load_taskonomy(name: str, root: str, buildings: str | Sequence[str]) -> list[Record]:
    listing = buildings if isinstance(buildings, str) else ""
    require_paths(name, root, listing)
    return load_taskonomy(root, read_lines(listing) if listing else buildings)


def register_variant(
    name: str, *, source: str, count: int = 0, blur: float = 0.0, repeat: int = 1
) -> None:
    """Register another data set's images: fewer of them, blurred, or each several times.

    Args:
        count: how many to take, evenly spaced. By default, all.
        blur: the sigma of a Gaussian, in pixels. Labels stay sharp.
        repeat: for a small set that must hold its own in training beside a large one.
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
        own = ("name", "config_files", "json_file")
        MetadataCatalog.get(name).set(**{k: v for k, v in known.items() if k not in own})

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
