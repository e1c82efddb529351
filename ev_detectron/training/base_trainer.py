"""What both trainers share: the model, its data, its starting weights and the build methods."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase, create_ddp_model
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from torch import nn

from ..config import with_evidence_keys
from ..consistency.configured import CALIBRATION_KEY, configured_terms, energy_paths
from ..data import BaseTrainMapper, TrainBatches, register_config_datasets
from ..data.records import check_domains, load_training_records
from ..errors import InputError
from ..evaluation import task_of
from ..evidence import Evidence
from ..loading.checkpoint import EvidenceCheckpointer, restore_info
from ..loading.models import build_model, load_functions, name_classes, number_unnamed_classes
from ..loading.weight_files import read_header
from ..modeling import EvidenceHead, EvidenceModel
from ..modeling.adapters import StockModel
from ..modeling.trainable import TrainableModel, fix_frozen_statistics, freeze
from ..runtime.backends.arithmetic import has_bfloat16
from . import checks, solver
from .energy_hook import calibration_set
from .feature_cache import FeatureCache, build_feature_cache
from .fine_tuning import check_class_count, check_frozen_classifiers, drop_stale_caption_heads
from .scoring import score_test_sets
from .train_step import TrainStep

logger = logging.getLogger(__name__)


class BaseTrainer(DefaultTrainer):
    """Builds and checks a model and its training data. Subclasses add the training loop.

    Attributes:
        evidence_model: the model, without the wrappers that a step puts around it.
        calibration_set: the images on which the energy is calibrated, if the config has one.
        feature_cache: the cache of `EVIDENCE.TRAIN.CACHE_FEATURES`, if there are any.
        checkpointer, label_domains: set by the subclass. The latter names the domains whose
            labels the model trains on.
    """

    checkpointer: EvidenceCheckpointer
    label_domains: list[str]

    def __init__(self, cfg: CfgNode) -> None:
        # DefaultTrainer's constructor fixes the checkpointer, the step and DDP's arguments.
        TrainerBase.__init__(self)
        self.cfg = cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.evidence_model = model = self.build_model(cfg)
        if isinstance(model, StockModel):
            raise InputError(
                f"MODEL.META_ARCHITECTURE '{cfg.MODEL.META_ARCHITECTURE}' takes evidence without "
                "training: pass --eval-only. To train evidence heads, use EvidenceRCNN or "
                "EvidenceDeepLab, which load the same checkpoints."
            )
        if type(model).forward is nn.Module.forward:
            raise InputError(
                f"{type(model).__name__} needs a `forward(batched_inputs)` in order to train. It "
                "returns a dict of losses, as that of any Detectron2 model does."
            )

        register_config_datasets(cfg)
        self._records, self._public_images = load_training_records(
            cfg, task_of(model).labels, model.num_classes
        )
        check_class_count(cfg, model)
        if not model.classes:
            name_classes(model, cfg)
        if not model.classes and cfg.MODEL.WEIGHTS:
            # The mapper needs the checkpoint's class names before `resume_or_load` runs.
            restore_info(model, read_header(cfg.MODEL.WEIGHTS), cfg.MODEL.WEIGHTS)
        number_unnamed_classes(model)
        checks.check_training_sets(cfg, model, self._records)
        drop_stale_caption_heads(cfg, model, self._records)
        checks.check_test_sets(cfg, model, self._public_images)

        self.calibration_set = None
        if energy_paths(cfg) and cfg.CONSISTENCY.ENERGY.PERIOD > 0:
            self.calibration_set = calibration_set(cfg, model, self._public_images)

        self._freeze(cfg, model)
        self._seed = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
        self.feature_cache = build_feature_cache(cfg, model)
        if cfg.SOLVER.AMP.ENABLED and not cfg.MODEL.DEVICE.startswith("cuda"):
            # Convolutions on a CPU are fastest in this layout.
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._weights_loaded = False

    def _freeze(self, cfg: CfgNode, model: EvidenceModel) -> None:
        freeze(model, cfg.EVIDENCE.TRAIN.FROZEN)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError("EVIDENCE.TRAIN.FROZEN leaves nothing to train.")
        if task_of(model).labels.are_domains or configured_terms(cfg):
            return
        if not checks.has_primary_labels(model, self._records) and model.trains_primary_task():
            # The heads' losses alone would move the shared layers, and spoil the primary task.
            for name, module in model.named_children():
                if name not in ("evidence_heads", "dense_heads"):
                    module.requires_grad_(False)
            logger.warning(
                f"DATASETS.TRAIN has no labels of {model.task}, so only the heads train."
            )
        elif not model.trains_primary_task():
            logger.warning("Only the heads train: EVIDENCE.TRAIN.FROZEN holds all other layers.")

    def batches_for(self, groups: Sequence[Sequence[str]]) -> TrainBatches:
        """Build training batches with labels for these groups of domains.

        For each group, some image must have labels for all of its domains.
        """
        check_domains(self._records, groups, "DATASETS.TRAIN")
        domains = sorted({name for group in groups for name in group})
        mapper = self.build_train_mapper(self.cfg, self.evidence_model, domains)
        return TrainBatches(self.cfg, self._records, mapper, self._seed)

    def build_step(
        self, cfg: CfgNode, module: nn.Module, batches: TrainBatches, cache: FeatureCache | None
    ) -> TrainStep:
        """Build a step that trains the unfrozen parameters of `module` on the losses it returns."""
        on_gpu = cfg.MODEL.DEVICE.startswith("cuda")
        mixed_precision = cfg.SOLVER.AMP.ENABLED and (on_gpu or has_bfloat16(torch.device("cpu")))
        optimizer = self.build_optimizer(cfg, module)
        if isinstance(module, TrainableModel):
            solver.scale_learning_rates(optimizer, module.learning_rate_factors())
        device_ids = [comm.get_local_rank()] if on_gpu else None
        ddp_module = create_ddp_model(module, broadcast_buffers=False, device_ids=device_ids)
        cpu_kernels = not (on_gpu or mixed_precision or cfg.EVIDENCE.PRECISION == "exact")
        step = TrainStep(ddp_module, batches, optimizer, mixed_precision, cache, cpu_kernels)
        fix_frozen_statistics(module)
        return step

    def _prepare_loaded_model(self, *, resumed: bool) -> None:
        """Check what the checkpointer has just loaded, and initialise what the file lacked."""
        cfg, model, checkpointer = self.cfg, self.evidence_model, self.checkpointer
        if path := checkpointer.get_checkpoint_file() if resumed else cfg.MODEL.WEIGHTS:
            checks.check_loaded_weights(model, path, checkpointer.unloaded, resumed=resumed)
        if not resumed:
            check_frozen_classifiers(cfg, model, checkpointer.class_names)
            load_functions(model, cfg)
        if self.start_iter < self.max_iter:
            # Further training makes the stored calibration wrong.
            model.provenance.pop(CALIBRATION_KEY, None)
        model.prepare(self._records)
        supervised_heads = self._prepare_heads()
        if not (checks.has_primary_labels(model, self._records) and model.trains_primary_task()):
            checks.check_labels_reach_weights(model, supervised_heads, self.label_domains)
        if earlier_images := model.provenance.get("training_images", []):
            # The starting weights may have been trained on all of a test set.
            checks.check_test_sets(cfg, model, self._public_images)
        model.provenance["training_images"] = sorted({*earlier_images, *self._public_images})
        self._weights_loaded = True

    def _prepare_heads(self) -> list[EvidenceHead]:
        """Initialise new heads. Return the heads that have labels and a loss weight."""
        model, supervised = self.evidence_model, []
        evidence = [record["evidence"] for record in self._records]
        labels, examples = task_of(model).labels, list(evidence)
        if any(labels.present(record) is not None for record in self._records):
            # The mapper derives tags from annotations.
            examples.append(Evidence(tags=model.classes.names[-1:], tags_exhaustive=True))
        for name, head in model.evidence_heads.named_heads():
            if is_new := not head.has_weights:
                head.prepare(evidence, model.classes)
                head.has_weights = True
            labelled = any(head.target(example, model.classes) is not None for example in examples)
            if labelled and model.evidence_heads.loss_weights[name]:
                supervised.append(head)
            elif is_new:
                raise InputError(
                    f"The '{name}' head would stay untrained: it needs labels in DATASETS.TRAIN "
                    "and a loss weight above 0. Add them, or take it out of EVIDENCE.HEADS."
                )
        return supervised

    @classmethod
    def build_model(cls, cfg: CfgNode) -> EvidenceModel:
        """Build the config's model on its device, with untrained weights."""
        return build_model(cfg)

    @classmethod
    def build_train_mapper(
        cls, cfg: CfgNode, model: EvidenceModel, domains: Sequence[str] = ()
    ) -> BaseTrainMapper:
        """Build the mapper, with labels for `domains`. Override it to change the augmentation."""
        return task_of(model).labels.mapper(cfg, model.classes, domains)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        """Build SGD or AdamW, as `SOLVER.OPTIMIZER` says."""
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        """Build one of Detectron2's schedules, or DeepLab's `WarmupPolyLR`."""
        return solver.build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator | None:
        """Override this to score with another evaluator. None stands for the task's default."""
        return None

    @classmethod
    def test(
        cls,
        cfg: CfgNode,
        model: Any,
        evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
    ) -> dict[str, Any]:
        """Evaluate on `DATASETS.TEST`, conditioning each image with `EVIDENCE.METHOD`.

        Detectron2's `EvalHook` calls this during training, and `--eval-only` calls it directly.
        """
        if isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        return score_test_sets(with_evidence_keys(cfg), model, evaluators, cls.build_evaluator)
