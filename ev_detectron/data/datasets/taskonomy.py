"""Taskonomy's folders (Zamir et al., 2018), as its README and Omnidata's download lay them out."""

from collections.abc import Collection
from pathlib import Path

from ...errors import InputError
from ..files.coco import Record

TASKONOMY_CLASSES = (
    "background,bottle,chair,couch,potted plant,bed,dining table,toilet,tv,microwave,oven,toaster,"
    "sink,refrigerator,book,clock,vase"
)
_RGB_SUFFIX = "_domain_rgb.png"
# By domain, its folder and how its pixels differ from our own encoding.
_FOLDERS = {
    "depth": ("depth_zbuffer", {"scale": 512, "void": 65535}),
    "normals": ("normal", {}),
    "curvature": ("principal_curvature", {"scale": 127, "offset": 127, "void": 0}),
    "reshading": ("reshading", {}),
    "occlusion_edges": ("edge_occlusion", {}),
    "texture_edges": ("edge_texture", {}),
    "keypoints2d": ("keypoints2d", {}),
    "keypoints3d": ("keypoints3d", {}),
}


def load_taskonomy(root: str, buildings: Collection[str] = ()) -> list[Record]:
    """A record for each `rgb` image under `root`, with the labels that have been downloaded.

    Both `<building>/<domain>/` and `<domain>/[taskonomy/]<building>/` are read.
    """
    wanted, found, records = {name.casefold() for name in buildings}, set(), []
    for image in sorted(Path(root).rglob(f"point_*{_RGB_SUFFIX}")):
        *folders, _ = image.relative_to(root).parts
        if "rgb" not in folders:
            continue
        building = next(
            (part for part in folders[::-1] if part != "rgb"), Path(root).resolve().name
        )
        if not wanted or building.casefold() in wanted:
            found.add(building.casefold())
            view = image.name.removesuffix(_RGB_SUFFIX)
            record = {"file_name": str(image), "image_id": f"{building}/{view}"}
            records.append(record | _labels(Path(root), folders, view))
    if missing := sorted(wanted - found):
        raise InputError(f"{root} has no rgb images of the building '{missing[0]}'.")
    if not records:
        raise InputError(f"{root} has no file like rgb/point_0_view_0{_RGB_SUFFIX}.")
    return records


def _labels(root: Path, rgb_folders: list[str], view: str) -> Record:
    def find(folder: str, *endings: str) -> str | None:
        parent = root.joinpath(*(folder if part == "rgb" else part for part in rgb_folders))
        paths = (parent / f"{view}_domain_{end}" for end in endings or [f"{folder}.png"])
        return next((str(path) for path in paths if path.is_file()), None)

    info = ("point_info.json", "fixatedpose.json")
    sem_seg = ("segmentsemantic.png", "segment_semantic.png")
    others = {
        "sem_seg_file_name": find("segment_semantic", *sem_seg),
        "valid_file_name": find("mask_valid", "depth_zbuffer.png", "mask_valid.png"),
        "point_info_file_name": find("point_info", *info) or find("points", *info),
    }
    files = {
        name: {"file_name": path, **encoding}
        for name, (folder, encoding) in _FOLDERS.items()
        if (path := find(folder))
    }
    return {"domain_files": files, **{key: path for key, path in others.items() if path}}
