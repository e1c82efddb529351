"""Building a model from a config, loading its weights and naming its classes."""

import logging
import os

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn

from ..config import READY_WEIGHTS, without_crop
from ..consistency.configured import (
    FUNCTIONS_PREFIX,
    attach_functions,
    function_prefix,
    functions_of,
)
from ..consistency.paths import path_name
from ..data import register_config_datasets
from ..data.labels import InstanceLabels, PixelLabels
from ..errors import InputError, suggestion
from ..evidence import ClassNames
from ..modeling import EvidenceModel, adapt
from ..modeling.adapters import OpaqueModel, StockModel, StockPanopticFPN
from ..modeling.adapters.library import LibraryModel
from ..modeling.protocol import configured_classes
from ..modeling.stages.views import build_views
from .checkpoint import EvidenceCheckpointer
from .hugging_face import is_hugging_face, load_hugging_face
from .lazy_configs import is_lazy
from .learned import extended, is_extended, old_config
from .refiners import attach_refiner
from .weight_files import read_header, read_weights, stored_class_names

logger = logging.getLogger(__name__)


def build_model(cfg: CfgNode) -> EvidenceModel:
    """Build the config's model on its device. Only one of Hugging Face has trained weights."""
    if "EVIDENCE" not in cfg:
        raise InputError("The config has no EVIDENCE keys. Call add_evidence_config(cfg) first.")
    _check_device(cfg.MODEL.DEVICE)
    network = load_hugging_face(cfg) if is_hugging_face(cfg) else _build_network(cfg)
    model = adapt_as_configured(network, cfg)
    attach_functions(model, cfg)
    return model


def _build_network(cfg: CfgNode) -> nn.Module:
    name = cfg.MODEL.META_ARCHITECTURE
    if name not in META_ARCH_REGISTRY:
        if is_lazy(cfg):
            raise InputError(
                "The model comes from a LazyConfig, which is code, and runs only if you name it: "
                "--config-file FILE.py, or after a YAML config, --opts MODEL.META_ARCHITECTURE "
                "FILE.py."
            )
        known = [registered for registered, _ in META_ARCH_REGISTRY]
        raise InputError(
            f"Unknown MODEL.META_ARCHITECTURE '{name}'.{suggestion(name, known)} "
            "--import MODULE loads your own."
        )
    return META_ARCH_REGISTRY.get(name)(without_crop(cfg)).to(torch.device(cfg.MODEL.DEVICE))


def _check_device(device: str) -> None:
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError("MODEL.DEVICE asks for CUDA, and PyTorch finds no GPU. Set it to cpu.")
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"MODEL.DEVICE is '{device}', which PyTorch cannot use on this machine. Set it to cpu"
            f"{' or cuda' if torch.cuda.is_available() else ''}."
        ) from None


def adapt_as_configured(network: nn.Module, cfg: CfgNode) -> EvidenceModel:
    """Wrap a network as an `EvidenceModel`, with the config's classes and test-time views."""
    model = adapt(network)
    if isinstance(model, OpaqueModel):
        model.find_task()
    if isinstance(model, LibraryModel):
        model.input_format = cfg.INPUT.FORMAT
    if isinstance(model, StockModel) and model.task == "sem_seg":
        model.set_views(build_views(cfg))
    model.configure_classes(configured_classes(cfg))
    return model


def load_model(cfg: CfgNode, *, resume: bool = False) -> EvidenceModel:
    """The model with `MODEL.WEIGHTS`, in eval mode. Evidence heads and functions may be missing.

    Args:
        resume: prefer the last checkpoint in `OUTPUT_DIR`.
    """
    # oneDNN and PyTorch's wrapper of it each keep 1,024 CPU kernels, a set for each image shape.
    # That adds a gigabyte over a few hundred photos. They read these at their first convolution.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "16")
    if "EVIDENCE" in cfg and is_extended(cfg):
        model: EvidenceModel = extended(load_model(old_config(cfg)), configured_classes(cfg), cfg)
    else:
        model = build_model(cfg).eval()
        if not is_hugging_face(cfg):
            _load_weights(model, cfg, resume=resume)
        ensure_class_names(model, cfg)
    attach_refiner(model, cfg)
    return model


def _load_weights(model: EvidenceModel, cfg: CfgNode, *, resume: bool) -> None:
    checkpointer = EvidenceCheckpointer(model, cfg.OUTPUT_DIR)
    resume = resume and checkpointer.has_checkpoint()
    path = checkpointer.get_checkpoint_file() if resume else cfg.MODEL.WEIGHTS
    if not path:
        raise InputError("MODEL.WEIGHTS is empty. Set it to a trained checkpoint.")
    checkpointer.load(path)
    model.has_ready_weights = path.startswith(READY_WEIGHTS)
    load_functions(model, cfg)
    optional = ("evidence_heads.", FUNCTIONS_PREFIX)
    if missing := [key for key in checkpointer.unloaded if not key.startswith(optional)]:
        raise InputError(
            f"{path} lacks {len(missing)} of the model's weights or has them in another shape, "
            f"such as {missing[0]}. Set MODEL.WEIGHTS to a checkpoint trained with this config."
        )


def classes_before_loading(cfg: CfgNode) -> ClassNames:
    """The names that the config, the weights or a data set give, without building the model.

    They are empty if nothing tells yet, and lack the model's background and order.
    """
    if is_hugging_face(cfg) and not is_extended(cfg):
        return ClassNames([])
    names = list(cfg.EVIDENCE.CLASS_NAMES)
    if not names and cfg.MODEL.WEIGHTS:
        names = stored_class_names(read_header(cfg.MODEL.WEIGHTS))
    for dataset in [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]:
        things, stuff = InstanceLabels().classes(dataset), PixelLabels().classes(dataset)
        names = names or [*things.names, *stuff.names]
    return ClassNames(list(dict.fromkeys(names)), aliases=cfg.EVIDENCE.ALIASES)


def ensure_class_names(model: EvidenceModel, cfg: CfgNode) -> None:
    """Name the model's classes after a data set of the config, or else number them."""
    if not model.classes:
        register_config_datasets(cfg)
        name_classes(model, cfg)
    number_unnamed_classes(model)


def name_classes(model: EvidenceModel, cfg: CfgNode) -> None:
    """Name the model's classes after the config's first data set that has names."""
    labels = PixelLabels() if model.classifies_pixels else InstanceLabels()
    for name in [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST] if model.has_classes else []:
        if name in DatasetCatalog and not labels.classes(name):
            # Data sets of the user's own files learn their names as they load.
            DatasetCatalog.get(name)
        if classes := labels.classes(name):
            if isinstance(model, StockPanopticFPN):
                classes = classes.followed_by(PixelLabels().classes(name).names)
            elif isinstance(model, OpaqueModel) and model.task == "instances":
                classes = _panoptic_classes(name, model.map_channels) or classes
            model.set_classes(classes, f"The data set '{name}'")
            return


def _panoptic_classes(dataset: str, count: int | None) -> ClassNames | None:
    """The classes of a model that numbers things and stuff together, as Mask2Former does.

    Its data set lists all `count` of them as `stuff_classes`. `thing_classes` has another order.
    """
    metadata = MetadataCatalog.get(dataset)
    things = metadata.get("thing_dataset_id_to_contiguous_id", {})
    indices = things | metadata.get("stuff_dataset_id_to_contiguous_id", {})
    names = metadata.get("stuff_classes", [])
    if len(names) != count or sorted(indices.values()) != list(range(len(names))):
        return None
    things_first = sorted(things.values()) == list(range(len(things)))
    category_ids = sorted(indices, key=indices.__getitem__)
    return ClassNames(names, category_ids, num_things=len(things) if things_first else None)


def number_unnamed_classes(model: EvidenceModel) -> None:
    """Name the classes "0", "1" and so on, if the model has classes without names."""
    if not model.has_classes:
        return
    if not model.num_classes:
        raise InputError("Nothing names this model's classes. Set EVIDENCE.CLASS_NAMES.")
    if not model.classes:
        logger.warning("The classes have no names, so they are numbered. Set EVIDENCE.CLASS_NAMES.")
        model.set_classes(ClassNames([str(i) for i in range(model.num_classes)]), "Numbering")


def load_functions(model: EvidenceModel, cfg: CfgNode) -> None:
    """Load the trained cross-task functions that `CONSISTENCY.FUNCTIONS.WEIGHTS` has."""
    functions, path = functions_of(model), cfg.CONSISTENCY.FUNCTIONS.WEIGHTS
    if not path or not (learned := functions.learned):
        return
    weights, found = read_weights(path, key="CONSISTENCY.FUNCTIONS.WEIGHTS")["model"], False
    for pair in learned:
        prefix = function_prefix(pair)
        state = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        if state.get("trained"):
            found = True
            try:
                functions.function(pair).load_state_dict(state)
            except RuntimeError:
                raise InputError(
                    f"{path} has {path_name(pair)} in another shape. CONSISTENCY.FUNCTIONS.WIDTHS, "
                    "its CONVS and the classes must be those that it was trained with."
                ) from None
    if not found:
        raise InputError(f"{path} has none of the functions {list(map(path_name, learned))}.")
