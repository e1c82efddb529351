"""A tiny data set of coloured rectangles, and a tiny model for it."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image
from skimage.measure import label

from ev_detectron import REFINER_REGISTRY, EvidencePredictor, MaskRefiner, Segment, load_config
from ev_detectron_cli import main

REPO = Path(__file__).parent.parent
CATEGORIES = {1: "red box", 7: "green box", 90: "blue box"}
CLASS_NAMES = list(CATEGORIES.values())


def save_palette_png(labels, path):
    image = Image.fromarray(labels)
    # Colours whose brightness says nothing of the index.
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, dtype=np.uint8).tobytes())
    image.save(path)


def write_shapes(folder, split, count, seed):
    """Write `count` images with instances, label maps, depth and captions. The last is empty."""
    rng = np.random.default_rng(seed)
    for subfolder in ("images", "labels", "depth"):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    images, objects, captions = [], [], []
    for image_id in range(count):
        height, width = (64, 96) if image_id % 3 else (96, 64)
        pixels = rng.integers(0, 60, (height, width, 3), dtype=np.uint8)
        labels = np.zeros((height, width), dtype=np.uint8)
        labels[0] = 255
        names = []
        for _ in range(0 if image_id == count - 1 else rng.integers(1, 3)):
            channel = int(rng.integers(3))
            w, h = (int(side) for side in rng.integers(20, 36, 2))
            x, y = int(rng.integers(width - w)), int(rng.integers(height - h))
            pixels[y : y + h, x : x + w, channel] = 230
            labels[y : y + h, x : x + w] = channel + 1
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
        save_palette_png(labels, folder / "labels" / name)
        # A wall that leans back, with each class at a distance of its own in front of it.
        millimetres = 4000 - 15 * np.arange(height)[:, None] - 600 * labels.astype(int)
        millimetres[labels == 255] = 0
        Image.fromarray(millimetres.astype(np.uint16)).save(folder / "depth" / name)
        images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        listing = " and ".join(names) or "nothing"
        for text in (f"A picture of {listing}.", f"{listing} in the dark"):
            captions.append({"id": len(captions), "image_id": image_id, "caption": text})
    (folder / f"{split}.txt").write_text("\n".join(image["file_name"] for image in images))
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
    for split in splits:
        datasets[f"pixels_{split}"] = {
            **{key: datasets[f"shapes_{split}"][key] for key in ("IMAGES", "CAPTIONS")},
            "LABELS": str(folder / "labels"),
            "CLASSES": ["background", *CLASS_NAMES],
            "SPLIT": str(folder / f"{split}.txt"),
        }
        datasets[f"dense_{split}"] = {
            **{
                key: value
                for key, value in datasets[f"pixels_{split}"].items()
                if key != "CAPTIONS"
            },
            "DOMAINS": {"depth": str(folder / "depth")},
        }
    for name in ("tiny_deeplab.yaml", "tiny_captioner.yaml", "tiny_dense.yaml"):
        shutil.copy(REPO / "tests" / name, folder)
    config = yaml.safe_load((REPO / "tests/tiny.yaml").read_text())
    config["EVIDENCE"]["DATASETS"] = datasets
    (folder / "tiny.yaml").write_text(yaml.safe_dump(config))
    return folder / "tiny.yaml"


class TinyModel:
    """A trained tiny model, by each of the ways that a user reaches one."""

    def __init__(self, config, weights, output_dir):
        self.config, self.weights, self.output_dir = config, weights, output_dir
        self._opts = ["MODEL.WEIGHTS", weights, "OUTPUT_DIR", output_dir]

    def cfg(self, *opts):
        return load_config(self.config, [*self._opts, *opts])

    def predictor(self, *opts):
        return EvidencePredictor(self.cfg(*opts))

    def cli(self, *arguments, opts=()):
        """Runs a command. Returns its error message, if it had one."""
        try:
            main(map(str, [*arguments, "--config-file", self.config, "--opts", *self._opts, *opts]))
        except SystemExit as stop:
            return stop.code
        return None


@REFINER_REGISTRY.register()
class BrightRefiner(MaskRefiner):
    """Segments the rectangles by their brightness, and counts its calls."""

    name, calls = "bright", Counter()

    def encode(self, photo):
        self.calls["images"] += 1
        return [photo.float()]

    def segment(self, features, boxes):
        self.calls["boxes"] += len(boxes)
        (photo,) = features
        size, segments = torch.tensor(photo.shape[:0:-1]).repeat(2), []
        for left, top, right, bottom in (boxes * size).long().tolist():
            inside = photo[:, top : bottom + 1, left : right + 1] > 200
            filled = inside.float().mean(dim=(1, 2)).nan_to_num()
            logits = (photo[filled.argmax()] - 145) / 20
            segments.append(Segment(logits, (0, 0, 1, 1), filled.max().item()))
        return segments

    def segment_clicks(self, features, clicks):
        """The rectangles under the points that are on the object."""
        if clicks.box:
            return super().segment_clicks(features, clicks)
        self.calls["clicks"] += 1
        (photo,) = features
        pixels = np.zeros(photo.shape[1:], bool)
        for x, y in clicks.inside:
            at = int(y * photo.shape[1]), int(x * photo.shape[2])
            parts = label((photo == photo[:, at[0], at[1], None, None]).all(dim=0).numpy())
            pixels |= parts == parts[at]
        return [Segment(torch.from_numpy(pixels) * 10.0 - 5, (0, 0, 1, 1), 0.95)]


def run_python(*arguments, cwd=REPO, **environment):
    """Run a fresh interpreter. Several may share the cores, so idle threads must sleep."""
    environment = {**os.environ, "OMP_WAIT_POLICY": "PASSIVE", **environment}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def torchrun(*arguments):
    """Run in two processes. A gloo thread that is alive at exit aborts them now and then."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    reporter = str(REPO / "tests/report_threads.py")
    done = run_python(*launcher, "--nproc-per-node", 2, *arguments, DETECTRON2_ENV_MODULE=reporter)
    if sys.platform == "linux":
        left = re.findall(r"gloo threads at exit: (\d+) of [1-9]", done.stdout)
        assert set(left) == {"0"}, f"{left} threads were left.\n{done.stderr[-4000:]}"
    return done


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
