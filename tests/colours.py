"""Collections of coloured rectangles, and a quick stand-in for DINOv2 that sees only colours."""

import json

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from ev_detectron import EvidencePredictor
from ev_detectron.learning import preparation, teaching
from ev_detectron.learning.new_classes import views
from ev_detectron.modeling.patches import reader

COLOURS = {
    "red": (230, None, None),
    "green": (None, 230, None),
    "blue": (None, None, 230),
    # The tiny detectors see nothing in these two.
    "grey": (130, 130, 130),
    "olive": (140, 140, 0),
}
SIZE = (64, 96)
PATCHES = 96
_WAVES = 1.5 * torch.randn(reader.CHANNELS, 3, 1, 1, generator=torch.Generator().manual_seed(0))


def _colour_patches(self, pixels):
    phases = torch.arange(reader.CHANNELS).to(pixels)
    return F.conv2d(F.avg_pool2d(pixels, reader.PATCH_SIDE), _WAVES.to(pixels), phases).cos()


def make_learning_quick(set_attribute=setattr):
    set_attribute(reader.PatchReader, "_patches", _colour_patches)
    # The scenes are noisy, and would all be smoothed.
    set_attribute(preparation, "_TRIALS", {})
    set_attribute(teaching, "_STEPS", 120)
    set_attribute(teaching, "_STEPS_PER_IMAGE", 0)
    set_attribute(views, "_FEWEST_PATCHES", PATCHES)
    set_attribute(views, "_MOST_PATCHES", PATCHES)
    set_attribute(views, "_MOST_CROPS_EACH", 2)


def scene(colours, seed):
    """An RGB photo with a rectangle of each colour, side by side, and their x, y, width, height."""
    rng, boxes = np.random.default_rng(seed), []
    pixels = rng.integers(0, 60, (*SIZE, 3), dtype=np.uint8)
    for colour, half in zip(colours, rng.permutation(2), strict=False):
        width, height = rng.integers(24, 33, 2).tolist()
        x, y = int(48 * half + rng.integers(6, 43 - width)), int(rng.integers(8, 57 - height))
        for channel, value in enumerate(COLOURS[colour]):
            if value is not None:
                pixels[y : y + height, x : x + width, channel] = value
        boxes.append([x, y, width, height])
    return pixels, boxes


class Collection:
    """A folder of scenes, and files that say what is in them."""

    def __init__(self, root, scenes):
        self.root, self.photos, self.scenes = root, root / "photos", {}
        self.photos.mkdir(parents=True)
        for number, colours in enumerate(scenes):
            pixels, boxes = scene(colours, number)
            Image.fromarray(pixels).save(self.photos / (name := f"{number:02}.png"))
            self.scenes[name] = dict(zip(colours, boxes, strict=True))

    def tags(self, names):
        """A table in which each of these colours has the tag that `names` gives it."""
        rows = [
            f"{file},{';'.join(names[colour] for colour in boxes if colour in names)}\n"
            for file, boxes in self.scenes.items()
        ]
        (path := self.root / "tags.csv").write_text("".join(["file_name,tags\n", *rows]))
        return path

    def labels(self, names):
        """The same as a COCO file of boxes."""
        ids = {colour: number for number, colour in enumerate(names, 1)}
        objects = [
            {"image_id": number, "category_id": ids[colour], "bbox": box}
            for number, boxes in enumerate(self.scenes.values())
            for colour, box in boxes.items()
            if colour in ids
        ]
        content = {
            "images": [{"id": i, "file_name": name} for i, name in enumerate(self.scenes)],
            "categories": [{"id": ids[colour], "name": names[colour]} for colour in ids],
            "annotations": [{"id": number, **found} for number, found in enumerate(objects, 1)],
        }
        (path := self.root / "labels.json").write_text(json.dumps(content))
        return path


def seen_on(model, colours, evidence=None, least=0.5, seed=1000):
    """By colour, the best class on its rectangle in a new scene, or None. Also all the objects."""
    predictor = (
        model if isinstance(model, EvidencePredictor) else EvidencePredictor.from_model(model)
    )
    pixels, boxes = scene(colours, seed)
    output, classes = predictor(pixels[..., ::-1], evidence), {}
    for colour, (x, y, width, height) in zip(colours, boxes, strict=True):
        centre = x + width / 2, y + height / 2
        if "sem_seg" in output:
            best = [output["sem_seg"][:, int(centre[1]), int(centre[0])].argmax()]
        else:
            found = output["instances"]
            near = (found.pred_boxes.get_centers() - torch.tensor(centre)).abs().amax(dim=1) < 8
            best = found.pred_classes[near & (found.scores > least)]
        classes[colour] = predictor.class_names[best[0]] if len(best) else None
    return classes, output.get("instances")
