"""What evidence did to one image's detections, in words and as a picture."""

import colorsys
import textwrap
from collections.abc import Sequence

import numpy as np
from detectron2.structures import Instances, pairwise_iou
from detectron2.utils.visualizer import Visualizer
from PIL import Image, ImageDraw, ImageFont

from ..modeling.instances import rescale

CONFIDENT_SCORE = 0.7
_SAME_OBJECT_IOU = 0.5
_NOTABLE_SCORE_CHANGE = 0.05
_PANEL_SIDE = 720
_TITLE_HEIGHT = 30


def _confident(instances: Instances) -> Instances:
    return instances[instances.scores > CONFIDENT_SCORE]


def _counterpart(one: Instances, others: Instances) -> float:
    """The best score that `others` give the same class in the same place."""
    same = pairwise_iou(one.pred_boxes, others.pred_boxes)[0] > _SAME_OBJECT_IOU
    return max(
        others.scores[same & (others.pred_classes == one.pred_classes)].tolist(), default=0.0
    )


def describe_changes(before: Instances, after: Instances, class_names: Sequence[str]) -> list[str]:
    """A line for each confident detection that was added, removed or rescored."""
    lines = []
    for instances, others in ((after, before), (before, after)):
        confident = _confident(instances)
        for one in (confident[index] for index in range(len(confident))):
            own, other = one.scores.item(), _counterpart(one, others)
            old, new = (other, own) if instances is after else (own, other)
            if other <= CONFIDENT_SCORE:
                verb = "added" if instances is after else "removed"
            elif instances is after and abs(new - old) >= _NOTABLE_SCORE_CHANGE:
                verb = "raised" if new > old else "lowered"
            else:
                continue
            lines.append(f"{verb} {class_names[one.pred_classes.item()]}: {old:.2f} -> {new:.2f}")
    return lines


def draw_before_after(
    rgb: np.ndarray, before: Instances, after: Instances, class_names: Sequence[str], note: str
) -> Image.Image:
    """Confident detections side by side. Their masks must not be pasted yet."""
    scale = _PANEL_SIDE / max(rgb.shape[:2])
    height, width = (max(1, round(side * scale)) for side in rgb.shape[:2])
    photo = np.asarray(Image.fromarray(rgb).resize((width, height)))
    picture = Image.new("RGB", (2 * width + 8, height + _TITLE_HEIGHT), "white")
    font = ImageFont.load_default(size=16)
    for left, title, instances in ((0, "before", before), (width + 8, f"after: {note}", after)):
        panel = _draw(photo, rescale(_confident(instances), height, width).to("cpu"), class_names)
        picture.paste(Image.fromarray(panel), (left, _TITLE_HEIGHT))
        title = textwrap.shorten(title, max(width // 8, 12), placeholder="...")
        ImageDraw.Draw(picture).text((left + 4, 6), title, fill="black", font=font)
    return picture


def _draw(photo: np.ndarray, instances: Instances, class_names: Sequence[str]) -> np.ndarray:
    classes = instances.pred_classes.tolist()
    scored = zip(classes, instances.scores.tolist(), strict=True)
    visualizer = Visualizer(photo)
    visualizer.overlay_instances(
        boxes=instances.pred_boxes,
        masks=instances.pred_masks.numpy() if instances.has("pred_masks") else None,
        # Matplotlib would read text between dollar signs as a formula.
        labels=[f"{class_names[c]} {score:.0%}".replace("$", r"\$") for c, score in scored],
        # By class, so that both panels agree. Golden-ratio steps keep the hues apart.
        assigned_colors=[colorsys.hsv_to_rgb(0.618 * c % 1, 0.85, 1) for c in classes],
        alpha=0.25,
    )
    return visualizer.get_output().get_image()
