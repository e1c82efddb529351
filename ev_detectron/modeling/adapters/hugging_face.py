"""The detectors and segmentors of Hugging Face Transformers, which is imported only to use one."""

import logging
import os
import re
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import torch
from detectron2.structures import BitMasks, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from ...errors import InputError
from ...runtime import Stage
from ..layers.unet import resized
from ..stages.instances import normalized_boxes
from ..stages.label_maps import LEAST_PROBABILITY
from .library import LibraryDetector, LibraryModel, LibrarySegmentor, wanted_size

logger = logging.getLogger(__name__)

# The side of the square to which Mask2Former's processor brings the masks first.
_MASK2FORMER_SIDE = 384
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# A mask classifier's config does not say what it was trained for, but the published names do.
_SEMANTIC_NAME = re.compile(r"semantic[^/]*/?$|maskformer[^/]*-(ade|ade20k-full|vistas)/?$")


class HuggingFaceModel(LibraryModel):
    """Reads the labels from the model's config, and prepares images with its processor."""

    def __init__(self, network: Any) -> None:
        config = network.config
        super().__init__(network, config.num_labels)
        if sorted(config.id2label) == list(range(config.num_labels)):
            self.label_names = [str(name).strip() for _, name in sorted(config.id2label.items())]

    def predict(self, inputs: list[dict]) -> Any:
        """The model's `ModelOutput` for the one image."""
        # The label map of a crop would be stretched over the whole image.
        whole = {"do_center_crop": False} if getattr(self.processor, "do_center_crop", 0) else {}
        image = self.rgb_image(inputs)
        batch = self.processor(
            image.cpu(), return_tensors="pt", input_data_format="channels_first", **whole
        )
        return self.stock(**batch.to(device=image.device, dtype=self.stock.dtype), return_dict=True)


class QueryDetector(HuggingFaceModel, LibraryDetector):
    """DETR and its kin. Each query has a box, and a softmax or a sigmoid for each label.

    Attributes:
        score_threshold: what the processor's post-processing is given. This is Detectron2's.
    """

    detections_add_only_masks = True
    score_threshold = 0.05

    def scoring_stages(self) -> list[Stage]:
        made = ["label_logits", "label_boxes", "query_shapes"]
        return [Stage(["inputs"], made, self._score, [self.stock])]

    def selecting_stages(self) -> list[Stage]:
        return [
            Stage(["inputs", "final_logits", "query_shapes"], "boxes", self._select),
            Stage(["boxes"], "detections", lambda boxes: boxes),
        ]

    def _score(self, inputs: list[dict]) -> dict[str, Tensor]:
        output = self.predict(inputs)
        boxes = output.pred_boxes.float()
        return {
            "label_logits": output.logits[0].float(),
            "label_boxes": box_convert(boxes[0], "cxcywh", "xyxy"),
            "query_shapes": boxes,
        }

    def _select(self, inputs: list[dict], logits: Tensor, shapes: Tensor) -> list[dict]:
        size, output = wanted_size(inputs), SimpleNamespace(logits=logits[None], pred_boxes=shapes)
        (found,) = self.processor.post_process_object_detection(
            output, threshold=self.score_threshold, target_sizes=[size]
        )
        return [{"instances": self.instances(found, size)}]


class SigmoidQueryDetector(QueryDetector):
    """Those that were trained with a focal loss, and have no logit for "no object"."""

    sigmoid = True


class MaskDetector(QueryDetector):
    """Mask2Former and MaskFormer, for objects. Each query has a mask in place of a box."""

    detections_add_only_masks = False

    def _score(self, inputs: list[dict]) -> dict[str, Tensor]:
        output = self.predict(inputs)
        masks = output.masks_queries_logits.float()
        boxes = _boxes_of(masks[0] > 0)
        return {
            "label_logits": output.class_queries_logits[0].float(),
            "label_boxes": normalized_boxes(boxes, masks.shape[2:]),
            "query_shapes": masks,
        }

    def _select(self, inputs: list[dict], logits: Tensor, shapes: Tensor) -> list[dict]:
        # The processor paints a map that is always on the CPU. It keeps the masks' small size.
        output = SimpleNamespace(
            class_queries_logits=logits[None].cpu(), masks_queries_logits=shapes.cpu()
        )
        (result,) = self.processor.post_process_instance_segmentation(
            output, threshold=self.score_threshold, return_binary_maps=True
        )
        segments, maps = result["segments_info"], result["segmentation"]
        masks = maps > 0 if segments else torch.zeros(0, *maps.shape, dtype=torch.bool)
        found = {
            "masks": masks,
            "boxes": _boxes_of(masks),
            "scores": torch.tensor([segment["score"] for segment in segments]),
            "labels": torch.tensor([segment["label_id"] for segment in segments]).long(),
        }
        return [{"instances": self.instances(found, masks.shape[1:]).to(logits.device)}]

    def at_output_size(self, detections: Instances, size: tuple[int, int]) -> Instances:
        masks = F.interpolate(detections.pred_masks[:, None].byte(), size)[:, 0].view(torch.bool)
        scaled = Instances(size, **detections.get_fields())
        scaled.pred_masks = masks
        scaled.pred_boxes = BitMasks(masks).get_bounding_boxes().to(masks.device)
        return scaled[scaled.pred_boxes.nonempty()]


class PixelSegmentor(HuggingFaceModel, LibrarySegmentor):
    """SegFormer, and the others that give logits for each pixel."""

    def label_map(self, inputs: list[dict]) -> Tensor:
        return self.predict(inputs).logits.float()


class MaskSegmentor(HuggingFaceModel, LibrarySegmentor):
    """Mask2Former and MaskFormer, for label maps. A pixel's scores are a sum over the queries."""

    def label_map(self, inputs: list[dict]) -> Tensor:
        output = self.predict(inputs)
        masks = output.masks_queries_logits.float()
        if self.stock.config.model_type == "mask2former":
            masks = resized(masks, (_MASK2FORMER_SIDE, _MASK2FORMER_SIDE))
        classes = output.class_queries_logits.float().softmax(dim=-1)[..., :-1]
        scores = torch.einsum("bqc,bqhw->bchw", classes, masks.sigmoid())
        return scores if self.num_labels > 1 else torch.cat([1 - scores, scores], 1).clamp(min=0)

    def as_logits(self, label_map: Tensor) -> Tensor:
        return F.normalize(label_map, p=1, dim=1, eps=1e-30).clamp(min=LEAST_PROBABILITY).log()

    def enlarged(self, label_map: Tensor, logits: Tensor, size: Any) -> Tensor:
        scores = logits.softmax(dim=1) * label_map.sum(dim=1, keepdim=True)
        return self.as_logits(resized(scores, size))[0]


class Family(NamedTuple):
    """The adapter for a class of Transformers, and the prefix of its image processor's class."""

    adapter: type[HuggingFaceModel]
    processor: str


FAMILIES = {
    "DetrForObjectDetection": Family(QueryDetector, "Detr"),
    "TableTransformerForObjectDetection": Family(QueryDetector, "Detr"),
    "YolosForObjectDetection": Family(QueryDetector, "Yolos"),
    "ConditionalDetrForObjectDetection": Family(SigmoidQueryDetector, "ConditionalDetr"),
    "DabDetrForObjectDetection": Family(SigmoidQueryDetector, "ConditionalDetr"),
    "DeformableDetrForObjectDetection": Family(SigmoidQueryDetector, "DeformableDetr"),
    "RTDetrForObjectDetection": Family(SigmoidQueryDetector, "RTDetr"),
    "RTDetrV2ForObjectDetection": Family(SigmoidQueryDetector, "RTDetr"),
    "DFineForObjectDetection": Family(SigmoidQueryDetector, "RTDetr"),
    "Mask2FormerForUniversalSegmentation": Family(MaskDetector, "Mask2Former"),
    "MaskFormerForInstanceSegmentation": Family(MaskDetector, "MaskFormer"),
    "SegformerForSemanticSegmentation": Family(PixelSegmentor, "Segformer"),
    "UperNetForSemanticSegmentation": Family(PixelSegmentor, "Segformer"),
    "BeitForSemanticSegmentation": Family(PixelSegmentor, "Beit"),
    "Data2VecVisionForSemanticSegmentation": Family(PixelSegmentor, "Beit"),
    "DPTForSemanticSegmentation": Family(PixelSegmentor, "DPT"),
    "MobileNetV2ForSemanticSegmentation": Family(PixelSegmentor, "MobileNetV2"),
    "MobileViTForSemanticSegmentation": Family(PixelSegmentor, "MobileViT"),
    "MobileViTV2ForSemanticSegmentation": Family(PixelSegmentor, "MobileViT"),
}


def adapt_hugging_face(
    network: nn.Module, processor: Any = None, task: str | None = None, revision: str = "main"
) -> HuggingFaceModel | None:
    """`network` in its adapter, or None if it is of none of the `FAMILIES`.

    Args:
        processor: its image processor. By default, the one that was saved with it.
        task: "instances" or "sem_seg", for a model that can do both.
        revision: from which to load the processor. A model does not remember its own.
    """
    # A subclass with a `forward` of its own may take and return anything.
    owner = next(kind for kind in type(network).__mro__ if "forward" in vars(kind))
    family = FAMILIES.get(owner.__name__)
    if not family or not owner.__module__.startswith("transformers."):
        return None
    adapter, config = family.adapter, cast(Any, network).config
    is_semantic = task == "sem_seg" if task else _SEMANTIC_NAME.search(config.name_or_path.lower())
    model = (MaskSegmentor if adapter is MaskDetector and is_semantic else adapter)(network)
    model.processor = processor or _saved_processor(config.name_or_path, revision, family)
    return model


def _saved_processor(name: str, revision: str, family: Family) -> Any:
    import transformers

    is_saved = any(os.path.isfile(os.path.join(name, file)) for file in _PROCESSOR_FILES)
    if not name or (os.path.isdir(name) and not is_saved):
        kind = f"{family.processor}ImageProcessor"
        logger.warning(f"No image processor was saved with the model, so {kind}'s defaults apply.")
        return getattr(transformers, kind)()
    try:
        return transformers.AutoImageProcessor.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the image processor of {name}. It needs a preprocessor_config.json, or "
            "in `with_evidence` a `processor`."
        ) from error


def _boxes_of(masks: Tensor) -> Tensor:
    return BitMasks(masks).get_bounding_boxes().tensor.to(masks.device)
