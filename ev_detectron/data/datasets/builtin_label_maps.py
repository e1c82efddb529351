"""PASCAL VOC 2012, the `voc_mini` splits and NYUv2, under `$DETECTRON2_DATASETS`."""

from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..files.coco import Record
from ..files.label_files import read_lines
from .builtin import ROOT_ADVICE, SPLITS, datasets_root
from .register import require_paths
from .register_dense import normalized_camera

VOC_CLASSES = (
    "background,aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,"
    "motorbike,person,pottedplant,sheep,sofa,train,tvmonitor"
)
# The benchmark's own spellings.
NYU_CLASSES = (
    "wall,floor,cabinet,bed,chair,sofa,table,door,window,bookshelf,picture,counter,blinds,desk,"
    "shelves,curtain,dresser,pillow,mirror,floor mat,clothes,ceiling,books,refridgerator,"
    "television,paper,towel,shower curtain,box,whiteboard,person,night stand,toilet,sink,lamp,"
    "bathtub,bag,otherstructure,otherfurniture,otherprop"
)
_NYU_CAMERA = normalized_camera([207.54, 207.79, 129.93, 101.19], 256, 192)
_VOC_ADVICE = f"Put the VOC2012 folder of VOCtrainval_11-May-2012.tar there. {ROOT_ADVICE}"
_VOC_MINI_ADVICE = (
    f"Put the voc_mini folder there, or VOC2012 beside it, and the split is read from that. "
    f"{ROOT_ADVICE}"
)


def _records(name: str, images: Path, labels: Path, ids: list[str], advice: str) -> list[Record]:
    require_paths(name, str(images), str(labels), advice=advice)
    return [
        {
            "file_name": str(images / f"{stem}.jpg"),
            "sem_seg_file_name": str(labels / f"{stem}.png"),
            "image_id": stem,
        }
        for stem in ids
    ]


def _voc_records(name: str, folder: Path, ids: list[str], advice: str) -> list[Record]:
    return _records(name, folder / "JPEGImages", folder / "SegmentationClass", ids, advice)


def _load_voc(name: str, split: str) -> list[Record]:
    folder = datasets_root() / "VOC2012"
    listings = {part: folder / f"ImageSets/Segmentation/{part}.txt" for part in ("train", "val")}
    require_paths(name, *map(str, listings.values()), advice=_VOC_ADVICE)
    ids = {part: read_lines(path) for part, path in listings.items()}
    records = _voc_records(name, folder, ids[split], _VOC_ADVICE)
    if split == "train" and (sbd := folder / "SegmentationClassAug").is_dir():
        # SBD also labels validation images, which must stay out of training.
        extra = {path.stem for path in sbd.glob("[!.]*.png")} - {*ids["train"], *ids["val"]}
        records += _records(name, folder / "JPEGImages", sbd, sorted(extra), _VOC_ADVICE)
    return records


def _split_ids(name: str, listing: Path) -> list[str]:
    return read_lines(listing if listing.is_file() else SPLITS / f"{name}.txt")


def _load_voc_mini(name: str, split: str) -> list[Record]:
    folder, whole = datasets_root() / "voc_mini", datasets_root() / "VOC2012"
    ids = _split_ids(name, folder / f"ImageSets/Segmentation/{split}.txt")
    source = whole if whole.exists() and not folder.exists() else folder
    return _voc_records(name, source, ids, _VOC_MINI_ADVICE)


def _load_nyu(name: str, split: str) -> list[Record]:
    folder = datasets_root() / "nyuv2"
    ids = _split_ids(name, folder / f"{split}.txt")
    records = _records(name, folder / "rgb", folder / "seg40", ids, ROOT_ADVICE)
    for record in records:
        depth = {"file_name": str(folder / "depth" / f"{record['image_id']}.png"), "scale": 200}
        record.update(domain_files={"depth": depth}, camera=_NYU_CAMERA)
    return records


def _register() -> None:
    families = {
        "voc_2012_sem_seg": (_load_voc, VOC_CLASSES, ("train", "val")),
        "voc_mini": (_load_voc_mini, VOC_CLASSES, ("train", "tune", "test")),
        "nyuv2": (_load_nyu, NYU_CLASSES, ("train", "tune", "test")),
    }
    for family, (load, classes, splits) in families.items():
        for split in splits:
            name = f"{family}_{split}"
            DatasetCatalog.register(name, partial(load, name, split))
            MetadataCatalog.get(name).set(
                stuff_classes=classes.split(","),
                ignore_label=255,
                evaluator_type="sem_seg",
                public=True,
            )


_register()
