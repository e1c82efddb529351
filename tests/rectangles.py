"""A model whose mistakes are known: it finds rectangles, and is as sure as they are bright."""

import json

import numpy as np
import torch
import yaml
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import BitMasks, Instances
from PIL import Image
from skimage.measure import label
from support import TinyModel

NAMES = ["red", "green", "blue"]
# Brightnesses, which get a score over the cut, one under it, and no detection.
SURE, UNSURE, UNSEEN = 255, 235, 215
SIZE = (90, 120)
# By name: the channel, the brightness, and the x, y, width and height.
SCENE = {
    "red": (0, SURE, [10, 10, 24, 20]),
    "faint red": (0, UNSURE, [50, 10, 24, 20]),
    "green": (1, SURE, [10, 50, 30, 30]),
    "unseen blue": (2, UNSEEN, [80, 50, 26, 24]),
}


@META_ARCH_REGISTRY.register()
class RectangleFinder(torch.nn.Module):
    """For RGB images. With `least` at 210 it is another model, which sees every rectangle."""

    input_format = "RGB"

    def __init__(self, cfg=None, *, masks=True, maps=False):
        super().__init__()
        self.least = torch.nn.Parameter(torch.tensor(225.0))
        self.masks = cfg.MODEL.MASK_ON if cfg else masks
        self.maps = cfg.EVIDENCE.CUSTOM.get("MAPS") if cfg else maps

    def forward(self, inputs):
        size = [inputs[0].get(side, n) for side, n in zip(("height", "width"), SIZE, strict=True)]
        image = torch.nn.functional.interpolate(inputs[0]["image"][None].float(), size)[0]
        seen = image > self.least
        if self.maps:
            return [{"sem_seg": torch.cat([torch.zeros(1, *size), 12.0 * seen - 6])}]
        masks, classes, scores = [torch.zeros(0, *size, dtype=torch.bool)], [], []
        for channel, parts in enumerate(torch.from_numpy(label(c.numpy())) for c in seen):
            for part in range(1, parts.max() + 1):
                masks.append((parts == part)[None])
                classes.append(channel)
                is_sure = image[channel][parts == part].mean() > self.least + 20
                scores.append(0.95 if is_sure else 0.4)
        found = Instances(tuple(size), pred_boxes=BitMasks(torch.cat(masks)).get_bounding_boxes())
        found.scores, found.pred_classes = torch.tensor(scores), torch.tensor(classes).long()
        if self.masks:
            found.pred_masks = torch.cat(masks)
        return [{"instances": found}]


def painted(rectangles=None):
    """(H, W, 3) RGB."""
    pixels = np.full((*SIZE, 3), 30, np.uint8)
    for channel, brightness, box in SCENE.values() if rectangles is None else rectangles:
        pixels[pixels_of(box), channel] = brightness
    return pixels


def pixels_of(box):
    x, y, width, height = SCENE[box][2] if isinstance(box, str) else box
    mask = np.zeros(SIZE, bool)
    mask[y : y + height, x : x + width] = True
    return mask


def centre(name):
    x, y, width, height = SCENE[name][2]
    return [x + width // 2, y + height // 2]


class Folder(TinyModel):
    """Photos of the scene, a model for them, and a folder for their labels."""

    def __init__(self, root, names=("a.png", "b.png", "c.png"), *, masks=True, maps=False):
        self.root, self.photos, self.labels = root, root / "photos", root / "labels"
        self.corrections = self.labels / "corrections.jsonl"
        self.photos.mkdir()
        for name in names:
            Image.fromarray(painted()).save(self.photos / name)
        for name, least in (("first", 225.0), ("better", 190.0)):
            torch.save({"model": {"least": torch.tensor(least)}}, root / f"{name}.pth")
        evidence = {"CLASS_NAMES": ["background"] * maps + NAMES, "CUSTOM": {"MAPS": maps}}
        config = {
            "MODEL": {"META_ARCHITECTURE": "RectangleFinder", "MASK_ON": masks},
            "DATALOADER": {"NUM_WORKERS": 0},
            "INPUT": {"FORMAT": "RGB", "MIN_SIZE_TEST": 0},
            "EVIDENCE": {**evidence, "OBJECTS": {"REFINER": "bright"}},
        }
        (root / "config.yaml").write_text(yaml.safe_dump(config))
        super().__init__(root / "config.yaml", root / "first.pth", root / "out")

    def predict(self, *flags, opts=()):
        return self.cli("predict", self.photos, "--output", self.labels, *flags, opts=opts)

    def exported(self, name="a.png", min_score=0.7):
        """The class and box of each of an image's exported labels, and whether it is checked."""
        written = json.loads((self.labels / "predictions.json").read_text())
        names = {category["id"]: category["name"] for category in written["categories"]}
        (image,) = (image for image in written["images"] if image["file_name"] == name)
        return sorted(
            (names[found["category_id"]], [*map(round, found["bbox"])], "checked" in found)
            for found in written["annotations"]
            if found["image_id"] == image["id"] and found["score"] >= min_score
        )
