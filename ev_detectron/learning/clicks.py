"""Turning a person's clicks and boxes into labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pycocotools.mask as mask_util

from ..conditioning import ConditionedModel
from ..conditioning.objects.method import PLACED
from ..conditioning.objects.proposals import corners_of
from ..data.files.image_paths import upright_size
from ..evidence import Claim, ClassNames, Evidence, ResolvedEvidence
from ..evidence.objects import ObjectClaim
from ..inference import EvidencePredictor
from ..labelling.job import naming
from ..outputs.coco_results import encode_mask
from .examples import Example, Label
from .work import Work


def with_clicks(
    examples: Sequence[Example], classes: ClassNames, start: EvidencePredictor, work: Work
) -> list[Example]:
    """The examples, with a label for each of their `objects`, and with what was `rejected`."""

    def read(example: Example) -> Example:
        with naming(example.image):
            width, height = upright_size(str(example.image.path))
            resolved = ResolvedEvidence.of(example.evidence, classes)
            claims = [claim.normalized(height, width) for claim in resolved.object_claims]
            objects = [_label(claim) for claim in claims if claim.present]
            labels = (
                list(filter(None, objects)) if all(objects) else _placed(example, classes, start)
            )
        present = {label.class_index: Claim(True, tagged=True) for label in labels}
        return replace(
            example,
            labels=[*example.labels, *labels],
            rejected=[claim for claim in claims if not claim.present],
            claims={**example.claims, **present},
        )

    clicked = [example for example in examples if example.evidence.has_objects]
    done = {example.photo: example for example in work.each("Reading clicks", clicked, read)}
    return [done.get(example.photo, example) for example in examples]


def _label(claim: ObjectClaim) -> Label | None:
    """None if it takes a model to tell its class or its outline."""
    box, rle = claim.box, claim.segmentation
    if rle and mask_util.area(rle):
        corners = mask_util.toBbox(rle).reshape(2, 2).cumsum(axis=0) / np.flip(rle["size"])
        box = box or corners.ravel().tolist()
    return None if claim.class_index is None or not box else Label(claim.class_index, box, rle)


def _placed(example: Example, classes: ClassNames, start: EvidencePredictor) -> list[Label]:
    """The objects as the starting model places them."""
    conditioned, old = ConditionedModel(start.cfg, start.model, "objects"), start.class_names
    names = [*old, *(name for name in classes.names if name not in old)]
    objects = [
        entry | {"class": classes.names[classes.index(entry["class"])]}
        if "class" in entry
        else entry
        for entry in example.evidence.objects
    ]
    encoded = conditioned.encode(start.mapper.from_pillow(example.open()))
    evidence = conditioned.resolve(Evidence(objects=objects), names[len(old) :])
    conditioned.predict(encoded, evidence, "scores" if start.model.classifies_pixels else "boxes")
    return [
        Label(
            classes.names.index(names[index]), corners_of(mask).tolist(), encode_mask(mask.whole())
        )
        for _, index, mask in encoded.memo[PLACED]
        if names[index] in classes.names
    ]
