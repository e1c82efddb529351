"""A segmentor's inference, over one view of the image or several."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from detectron2.structures import ImageList
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...runtime import Stage
from .grid import unpadded
from .label_maps import logits_at_output_size
from .views import View, mean_over_views

# From a padded batch's logits, its images, a row and a size, to that image's (classes, *size) map.
Resize = Callable[[Tensor, ImageList, int, Sequence[int]], Tensor]


def segmentor_stages(
    encoder: Sequence[Stage],
    latent_features: Sequence[str],
    decoder: Sequence[Stage],
    views: Sequence[View],
    resize: Resize,
) -> list[Stage]:
    """From "inputs" to "scores" and "outputs", which are the mean over `views`.

    Gradient steps see only the input itself. The weights or the change of z that they arrive at
    then serve every view.

    Args:
        encoder: from "inputs" to `latent_features`. Its first stage makes "images".
        decoder: from those to "logits".
    """
    stages = [*encoder, *decoder]
    if augmented := [view for view in views if view.is_augmented]:
        # Each view needs z both before and after a method's edit.
        unedited = {name: f"unedited_{name}" for name in latent_features}
        encoder = [stage.renamed(unedited) for stage in encoder]
        copies = (Stage([source], name, lambda z: z) for name, source in unedited.items())
        stages = [*encoder, *copies, *decoder]
        for view in augmented:
            stages += _view_stages(view, encoder, unedited, decoder)
    outputs = Stage(["inputs", "scores"], "outputs", logits_at_output_size)
    return [*stages, scores_stage(views, resize), outputs]


def scores_stage(views: Sequence[View], resize: Resize) -> Stage:
    """From each view's "logits" to "scores": their mean, for each pixel of the input."""

    def average(images: ImageList, *by_view: Any) -> list[dict]:
        pairs, scores = list(zip(by_view[::2], by_view[1::2], strict=True)), []
        for row, size in enumerate(images.image_sizes):
            maps = (resize(logits, view_images, row, size) for logits, view_images in pairs)
            scores.append({"sem_seg": mean_over_views(views, maps)})
        return scores

    reads = [view.value_name(name) for view in views for name in ("logits", "images")]
    return Stage(["images", *reads], "scores", average)


def _view_stages(
    view: View, encoder: Sequence[Stage], unedited: Mapping[str, str], decoder: Sequence[Stage]
) -> list[Stage]:
    """Copies of the stages that depend on the image, for another view of it."""
    names = {name: view.value_name(name) for name in ("images", *unedited)}

    def copies(originals: Sequence[Stage]) -> list[Stage]:
        found = []
        for stage in originals:
            if names.keys() & set(stage.inputs):
                names.update({name: view.value_name(name) for name in stage.output_names})
                found.append(stage.renamed(names))
        return found

    preprocess = partial(_preprocess_view, encoder[0].run, view)
    stages = [Stage(["inputs", "images"], names["images"], preprocess), *copies(encoder)]
    for name, source in unedited.items():
        reads = ["images", source, name, names["images"], names[source]]
        stages.append(Stage(reads, names[name], partial(_apply_edit, view), edit_flags=[name]))
    return [*stages, *copies(decoder)]


def _preprocess_view(
    preprocess: Callable[..., ImageList], view: View, inputs: list[dict], original: ImageList
) -> ImageList:
    images = preprocess([{"image": view.of(x["image"].to(original.device))} for x in inputs])
    # A backbone that pads to a fixed square would cut off the rest.
    side = max(images.tensor.shape[-2:])
    if any(max(size) > side for size in images.image_sizes):
        raise InputError(f"The backbone takes {side} pixels. Set TEST.AUG.MAX_SIZE to that.")
    return images


def _apply_edit(
    view: View,
    images: ImageList,
    unedited_z: Tensor,
    z: Tensor,
    view_images: ImageList,
    view_z: Tensor,
    is_edited: bool,
) -> Tensor:
    """A view's z, plus the change that a method made to the input's z."""
    if not is_edited:
        return view_z
    view_z = view_z.clone()
    changes = unpadded(images, z - unedited_z)
    for change, image_z in zip(changes, unpadded(view_images, view_z), strict=True):
        change = F.interpolate(change[None], image_z.shape[-2:], mode="bilinear")[0]
        image_z += change.flip(-1) if view.flip else change
    return view_z
