"""A tiny data set of coloured rectangles, and a tiny model for it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image

REPO = Path(__file__).parent.parent
CATEGORIES = {1: "red box", 7: "green box", 90: "blue box"}
CLASS_NAMES = list(CATEGORIES.values())


def write_shapes(folder, split, count, seed):
    """Write `count` images with their instances and captions. The last image has no objects."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, objects, captions = [], [], []
    for image_id in range(count):
        height, width = (64, 96) if image_id % 3 else (96, 64)
        pixels = rng.integers(0, 60, (height, width, 3), dtype=np.uint8)
        names = []
        for _ in range(0 if image_id == count - 1 else rng.integers(1, 3)):
            channel = int(rng.integers(3))
            w, h = (int(side) for side in rng.integers(20, 36, 2))
            x, y = int(rng.integers(width - w)), int(rng.integers(height - h))
            pixels[y : y + h, x : x + w, channel] = 230
            names.append(CLASS_NAMES[channel])
            objects.append(
                {
                    "id": len(objects),
                    "image_id": image_id,
                    "category_id": list(CATEGORIES)[channel],
                    "bbox": [x, y, w, h],
                    "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
                    "area": w * h,
                    "iscrowd": 0,
                }
            )
        name = f"{split}_{image_id}.png"
        Image.fromarray(pixels).save(folder / "images" / name)
        images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        listing = " and ".join(names) or "nothing"
        for text in (f"A picture of {listing}.", f"{listing} in the dark"):
            captions.append({"id": len(captions), "image_id": image_id, "caption": text})
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    files = {
        "instances": {"images": images, "annotations": objects, "categories": categories},
        "captions": {"images": images, "annotations": captions},
    }
    for kind, content in files.items():
        (folder / f"{kind}_{split}.json").write_text(json.dumps(content))
    paths = {kind.upper(): str(folder / f"{kind}_{split}.json") for kind in files}
    return {"IMAGES": str(folder / "images"), **paths}


def write_tiny_config(folder):
    splits = {"train": 40, "tune": 4, "test": 5}
    datasets = {
        f"shapes_{split}": write_shapes(folder, split, count, seed)
        for seed, (split, count) in enumerate(splits.items())
    }
    config = yaml.safe_load((REPO / "tests/tiny.yaml").read_text())
    config["EVIDENCE"]["DATASETS"] = datasets
    (folder / "tiny.yaml").write_text(yaml.safe_dump(config))
    return folder / "tiny.yaml"


def run_python(*arguments, cwd=REPO, **environment):
    """Run a fresh interpreter. Several may share the cores, so idle threads must sleep."""
    environment = {**os.environ, "OMP_WAIT_POLICY": "PASSIVE", **environment}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def same_instances(first, second):
    """Whether two outputs are identical to the bit."""
    first, second = first["instances"], second["instances"]
    return (
        first.image_size == second.image_size
        and torch.equal(first.pred_boxes.tensor, second.pred_boxes.tensor)
        and all(
            torch.equal(first.get(name), second.get(name))
            for name in ("scores", "pred_classes", "pred_masks")
        )
    )


def state_of(model):
    return {key: value.clone() for key, value in model.state_dict().items()}


def same_state(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
