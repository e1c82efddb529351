"""COCO 2017 with its captions, and the splits of `coco_mini` and `coco_extra`."""

import os
from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..files.coco import Record, add_captions, load_instances
from .register import require_paths

SPLITS = Path(__file__).parent / "splits"
ROOT_ADVICE = "DETECTRON2_DATASETS sets the data sets' folder (by default ./datasets)."
_COCO_ADVICE = (
    "Unpack train2017.zip, val2017.zip and annotations_trainval2017.zip from "
    f"https://cocodataset.org/#download into its coco/ folder. {ROOT_ADVICE}"
)
_SUBSET_ADVICE = (
    "Put the {} folder there, or put COCO 2017 in coco/ beside it, and the split is read "
    f"from that. {ROOT_ADVICE}"
)


def datasets_root() -> Path:
    """The folder of the built-in data sets."""
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()


def _load(name: str, folder: Path, images: str, split: str, advice: str) -> list[Record]:
    image_root = str(folder / images)
    instances = str(folder / "annotations" / f"instances_{split}.json")
    captions = str(folder / "annotations" / f"captions_{split}.json")
    require_paths(name, image_root, instances, captions, advice=advice)
    records = load_instances(instances, image_root, name)
    add_captions(records, captions, image_root)
    return records


def _load_coco(name: str, split: str) -> list[Record]:
    return _load(name, datasets_root() / "coco", split, split, _COCO_ADVICE)


def _load_mini(name: str, split: str) -> list[Record]:
    if (datasets_root() / "coco_mini").exists() or not (datasets_root() / "coco").exists():
        advice = _SUBSET_ADVICE.format("coco_mini")
        return _load(name, datasets_root() / "coco_mini", "images", split, advice)
    ids = split_ids(name)
    sources = ["val2017", "train2017"] if split == "train" else ["val2017"]
    records = [r for source in sources for r in _load_coco(name, source) if r["image_id"] in ids]
    return sorted(records, key=lambda record: record["image_id"])


def _load_extra(name: str, split: str) -> list[Record]:
    """Images with boxes and captions, and no masks."""
    folder = datasets_root() / "coco_extra"
    if folder.exists() or not (datasets_root() / "coco").exists():
        paths = [str(folder / part) for part in ("instances.json", "captions.json", "images")]
        require_paths(name, *paths, advice=_SUBSET_ADVICE.format(folder.name))
        instances, captions, image_root = paths
        records = load_instances(instances, image_root, name)
        add_captions(records, captions, image_root)
    else:
        records = _load_coco(name, "val2017")
    ids = split_ids(name)
    records = [record for record in records if record["image_id"] in ids]
    for record in records:
        record["annotations"] = [
            {key: value for key, value in annotation.items() if key != "segmentation"}
            for annotation in record["annotations"]
            if not annotation["iscrowd"]
        ]
    return records


def _load_large_tune(name: str, split: str) -> list[Record]:
    """Both tuning splits. Only boxes can be scored on them."""
    return [*_load_mini("coco_mini_tune", split), *_load_extra("coco_extra_tune", split)]


def split_ids(name: str) -> set[int]:
    """The COCO image ids of a `coco_mini` or `coco_extra` split."""
    return {int(line) for line in (SPLITS / f"{name}.txt").read_text().split()}


def _register() -> None:
    coco = MetadataCatalog.get("coco_2017_val")
    loaders = {
        "coco_2017_train_captions": (_load_coco, "train2017"),
        "coco_2017_val_captions": (_load_coco, "val2017"),
        **{f"coco_mini_{split}": (_load_mini, split) for split in ("train", "tune", "test")},
        **{f"coco_extra_{split}": (_load_extra, split) for split in ("train", "tune")},
        "coco_large_tune": (_load_large_tune, "tune"),
    }
    for name, (load, split) in loaders.items():
        DatasetCatalog.register(name, partial(load, name, split))
        MetadataCatalog.get(name).set(
            thing_classes=coco.thing_classes,
            thing_colors=coco.thing_colors,
            thing_dataset_id_to_contiguous_id=coco.thing_dataset_id_to_contiguous_id,
            evaluator_type="coco",
            # Weights remember which images of a public data set they were trained on.
            public=True,
        )


_register()
