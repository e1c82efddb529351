"""Training on the joint loss, and evaluation with evidence."""

import logging
import os
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase, create_ddp_model
from detectron2.evaluation import DatasetEvaluator, print_csv_format
from detectron2.solver import build_optimizer, get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..conditioning import ConditionedModel
from ..config import with_evidence_keys
from ..consistency import ConsistentModel
from ..consistency.configured import (
    CALIBRATION_KEY,
    FUNCTIONS_PREFIX,
    build_criterion,
    build_energy,
    configured_terms,
    energy_paths,
    functions_of,
    label_domains,
    used_pairs,
)
from ..data import (
    BaseTrainMapper,
    TrainBatches,
    check_domains,
    load_training_records,
    register_config_datasets,
    skip_unknown_words,
)
from ..errors import InputError
from ..evaluation import EvaluationSet, check_classes, evaluate, task_of
from ..evidence import Evidence
from ..loading.checkpoint import EvidenceCheckpointer
from ..loading.models import (
    adapt_as_configured,
    build_model,
    ensure_class_names,
    load_functions,
    name_classes,
    number_unnamed_classes,
)
from ..modeling import DomainModel, EvidenceHead, EvidenceModel
from ..modeling.adapters import StockModel
from ..modeling.trainable import TrainableModel, fix_frozen_statistics, freeze, trainable_values
from ..runtime.backends.arithmetic import has_bfloat16
from .energy_hook import EnergyHook, calibration_set
from .feature_cache import FeatureCache, build_feature_cache
from .fine_tuning import check_class_count, check_frozen_classifiers, drop_stale_caption_heads
from .poly_schedule import build_poly_scheduler
from .task_graph.functions import FunctionRounds
from .train_step import TrainStep

logger = logging.getLogger(__name__)


class EvidenceTrainer(DefaultTrainer):
    """`DefaultTrainer` with evidence heads and consistency terms, on CPUs too. It resumes exactly.

    trainer = EvidenceTrainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
    """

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

        register_config_datasets(cfg)
        self._records, self._public_images = load_training_records(
            cfg, task_of(model).labels, model.num_classes
        )
        check_class_count(cfg, model)
        if not model.classes:
            name_classes(model, cfg)
        if not model.classes:
            # The mapper needs names before `resume_or_load` would bring the checkpoint's.
            EvidenceCheckpointer(model).load(cfg.MODEL.WEIGHTS)
        number_unnamed_classes(model)
        for name in cfg.DATASETS.TRAIN:
            check_classes(model, name)
        skip_unknown_words(self._records, model.classes, "DATASETS.TRAIN")
        for record in self._records:
            try:
                model.classes.resolve(record["evidence"])
            except InputError as error:
                raise InputError(f"DATASETS.TRAIN, {record['file_name']}: {error}") from None
        drop_stale_caption_heads(cfg, model, self._records)
        self._check_test_sets()

        self.calibration_set = None
        if energy_paths(cfg) and cfg.CONSISTENCY.ENERGY.PERIOD > 0:
            self.calibration_set = calibration_set(cfg, model, self._public_images)

        self._freeze(cfg, model)
        self._seed = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
        self.feature_cache = build_feature_cache(cfg, model)
        module: nn.Module = model
        if isinstance(model, DomainModel) and (terms := configured_terms(cfg)):
            module = ConsistentModel(model, build_criterion(cfg, model, terms))
        batches = self.batches_for([[name] for name in self.label_domains()])
        self._trainer = self.build_step(cfg, module, batches, self.feature_cache)
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        self.checkpointer = EvidenceCheckpointer(model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        self._weights_loaded = self._resume = False
        if self.calibration_set:
            self.register_hooks([EnergyHook(cfg, model, self.calibration_set)])
        self.register_hooks(self.build_hooks())

    def _check_test_sets(self) -> None:
        """Found now, a mistake in them does not cost the whole run."""
        cfg, model = self.cfg, self.evidence_model
        for name in cfg.DATASETS.TEST:
            try:
                test_set = EvaluationSet(cfg, name, model, self._public_images)
            except InputError as error:
                raise InputError(
                    f"{error}\nIt is in DATASETS.TEST. To train without scoring, set that to []."
                ) from None
            test_set.check(ConditionedModel(cfg, model))

    def _freeze(self, cfg: CfgNode, model: EvidenceModel) -> None:
        freeze(model, cfg.EVIDENCE.TRAIN.FROZEN)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError("EVIDENCE.TRAIN.FROZEN leaves nothing to train.")
        if task_of(model).labels.are_domains or configured_terms(cfg):
            return
        if not self._has_primary_labels() and model.trains_primary_task():
            # The heads' losses alone would move the layers that it reads, and so undo it.
            for name, module in model.named_children():
                if name not in ("evidence_heads", "dense_heads"):
                    module.requires_grad_(False)
            logger.warning(
                f"DATASETS.TRAIN has no labels of {model.task}, so only the heads train."
            )
        elif not model.trains_primary_task():
            logger.warning("Only the heads train: EVIDENCE.TRAIN.FROZEN holds all other layers.")

    def _has_primary_labels(self) -> bool:
        return any(task_of(self.evidence_model).labels.key in record for record in self._records)

    def label_domains(self) -> list[str]:
        """The domains whose labels the model's training reads."""
        return label_domains(self.cfg)

    def batches_for(self, groups: Sequence[Sequence[str]]) -> TrainBatches:
        """Batches with labels by domain. Some image must have all those of a group."""
        check_domains(self._records, groups, "DATASETS.TRAIN")
        domains = sorted({name for group in groups for name in group})
        mapper = self.build_train_mapper(self.cfg, self.evidence_model, domains)
        return TrainBatches(self.cfg, self._records, mapper, self._seed)

    def build_step(
        self, cfg: CfgNode, module: nn.Module, batches: TrainBatches, cache: FeatureCache | None
    ) -> TrainStep:
        """A step that trains the unfrozen parameters of `module` on the losses that it returns."""
        on_gpu = cfg.MODEL.DEVICE.startswith("cuda")
        if cfg.SOLVER.AMP.ENABLED and not on_gpu:
            # Convolutions on a CPU are fastest in this layout.
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = self.build_optimizer(cfg, module)
        if isinstance(module, TrainableModel):
            _scale_learning_rates(optimizer, module.learning_rate_factors())
        device_ids = [comm.get_local_rank()] if on_gpu else None
        step = TrainStep(
            create_ddp_model(module, broadcast_buffers=False, device_ids=device_ids),
            batches,
            optimizer,
            mixed_precision=cfg.SOLVER.AMP.ENABLED
            and (on_gpu or has_bfloat16(torch.device("cpu"))),
            cache=cache,
        )
        fix_frozen_statistics(module)
        return step

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from the last checkpoint in `OUTPUT_DIR`, or else start from `MODEL.WEIGHTS`."""
        model = self.evidence_model
        resumed = resume and self.checkpointer.has_checkpoint()
        super().resume_or_load(resume=resume)
        self._check_start(
            self.checkpointer.get_checkpoint_file() if resumed else self.cfg.MODEL.WEIGHTS, resumed
        )
        if not resumed:
            load_functions(model, self.cfg)
        if self.start_iter < self.max_iter:
            # It was for the weights as they are now.
            model.provenance.pop(CALIBRATION_KEY, None)
        model.prepare(self._records)
        self._check_labels_reach_weights(self._prepare_heads())
        if model.provenance.get("training_images"):
            # The starting weights may have been trained on all of a test set.
            self._check_test_sets()
        seen = {*model.provenance.get("training_images", []), *self._public_images}
        model.provenance["training_images"] = sorted(seen)
        self.data_loader.start_iter = self.start_iter
        # The saved rate belongs to the old schedule, and SOLVER.MAX_ITER may have grown.
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate
        self._weights_loaded, self._resume = True, resume

    def _check_start(self, path: str, resumed: bool) -> None:
        model, unloaded = self.evidence_model, self.checkpointer.unloaded
        if not path:
            return
        if len(unloaded) == len(model.state_dict()):
            raise InputError(f"No weight in {path} fits this model. Check MODEL.WEIGHTS.")
        # Missing functions are trained first.
        unloaded = [key for key in unloaded if not key.startswith(FUNCTIONS_PREFIX)]
        frozen = {name for name, value in model.named_parameters() if not value.requires_grad}
        if needed := [key for key in unloaded if resumed or key in frozen]:
            reason = (
                "is frozen, and would stay untrained. A ready model's config learns new classes"
            )
            reason = "a resumed run needs" if resumed else reason
            raise InputError(f"{path} has no weight that fits {needed[0]}, which {reason}.")
        if not resumed:
            check_frozen_classifiers(self.cfg, model)
        if unloaded:
            modules = sorted({".".join(key.split(".")[:2]) for key in unloaded})
            logger.info(f"These start untrained, in whole or in part: {', '.join(modules)}")

    def _prepare_heads(self) -> list[EvidenceHead]:
        """Returns the heads that have labels and a loss weight."""
        model, supervised = self.evidence_model, []
        evidence = [record["evidence"] for record in self._records]
        # The mapper derives tags from annotations.
        annotated = any(
            task_of(model).labels.present(record) is not None for record in self._records
        )
        examples = [*evidence, *([Evidence(tags_exhaustive=True)] if annotated else [])]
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

    def _check_labels_reach_weights(self, supervised_heads: list[EvidenceHead]) -> None:
        model = self.evidence_model
        if self._has_primary_labels() and model.trains_primary_task():
            return
        read = {head.in_feature for head in supervised_heads}
        read |= {f"predicted_{name}" for name in self.label_domains()}
        weights = (weight for head in supervised_heads for weight in head.parameters())
        if not read & trainable_values(model) and not any(w.requires_grad for w in weights):
            raise InputError(
                "No label of DATASETS.TRAIN reaches a weight that trains. The layers that are not "
                "frozen need other labels. Add those, or shorten EVIDENCE.TRAIN.FROZEN."
            )

    def train(self) -> Any:
        if not self._weights_loaded:
            self.resume_or_load(resume=False)
        cfg, model = self.cfg, self.evidence_model
        if isinstance(model, DomainModel) and functions_of(model).untrained(used_pairs(cfg)):
            rounds = FunctionRounds(cfg, self, model, self.batches_for, used_pairs(cfg))
            rounds.run(resume=self._resume)
        return super().train()

    def state_dict(self) -> dict[str, Any]:
        # v0.6 leaves the optimizer out. This is the key that later versions use.
        return {**TrainerBase.state_dict(self), "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "seed" not in state_dict.get("_trainer", {}):
            raise InputError(
                f"The last checkpoint in {self.cfg.OUTPUT_DIR} is not EvidenceTrainer's, so it "
                "cannot be resumed. Start from it with MODEL.WEIGHTS and another OUTPUT_DIR."
            )
        TrainerBase.load_state_dict(self, state_dict)
        try:
            self._trainer.load_state_dict(state_dict["_trainer"])
        except ValueError:
            raise InputError(
                f"The last checkpoint in {self.cfg.OUTPUT_DIR} trained other layers than this "
                "config does, so it cannot be resumed. Use the config that it began with, or start "
                "from it with MODEL.WEIGHTS and another OUTPUT_DIR."
            ) from None

    @classmethod
    def build_model(cls, cfg: CfgNode) -> EvidenceModel:
        return build_model(cfg)

    @classmethod
    def build_train_mapper(
        cls, cfg: CfgNode, model: EvidenceModel, domains: Sequence[str] = ()
    ) -> BaseTrainMapper:
        return task_of(model).labels.mapper(cfg, model.classes, domains)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        solver = cfg.SOLVER
        if solver.OPTIMIZER.lower() == "sgd":
            return build_optimizer(cfg, model)
        if solver.OPTIMIZER.lower() != "adamw":
            raise InputError(f"SOLVER.OPTIMIZER must be SGD or AdamW, not '{solver.OPTIMIZER}'.")
        groups = get_default_optimizer_params(
            model,
            base_lr=solver.BASE_LR,
            weight_decay_norm=solver.WEIGHT_DECAY_NORM,
            bias_lr_factor=solver.BIAS_LR_FACTOR,
            weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
        )
        adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
        return adamw(groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, foreach=True)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        if cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupPolyLR":
            return build_poly_scheduler(cfg, optimizer)
        return super().build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator | None:
        """Override this to score with your own evaluator. None means the task's own measures."""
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
        if isinstance(model, DistributedDataParallel):
            # Shards are uneven, so nothing inside the loop may wait for other processes.
            model = model.module
            # Each process has batch statistics of its own. Checkpoints hold the first one's.
            for buffer in model.buffers():
                torch.distributed.broadcast(buffer, src=0)
        if isinstance(model, ConsistentModel):
            model = model.model
        cfg = with_evidence_keys(cfg)
        register_config_datasets(cfg)
        if not isinstance(model, EvidenceModel):
            model = adapt_as_configured(model, cfg)
            ensure_class_names(model, cfg)
        conditioned = ConditionedModel(cfg, model)
        sets = [EvaluationSet(cfg, name, model) for name in cfg.DATASETS.TEST]
        energy = None
        try:
            energy = build_energy(cfg, model) if energy_paths(cfg) else None
        except InputError as error:
            logger.warning(f"The energy is left out. {error}")
        if isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        results: dict[str, Any] = OrderedDict()
        for data, evaluator in zip(sets, evaluators or [None] * len(sets), strict=True):
            folder = os.path.join(cfg.OUTPUT_DIR, "inference", data.name if len(sets) > 1 else "")
            evaluator = evaluator or cls.build_evaluator(cfg, data.name)
            results[data.name] = evaluate(cfg, conditioned, data, folder, evaluator, energy)
            if comm.is_main_process():
                logger.info(f"Results of '{conditioned.method}' on {data.description}:")
                print_csv_format(results[data.name])
        return next(iter(results.values())) if len(results) == 1 else results


def _scale_learning_rates(
    optimizer: torch.optim.Optimizer, factors: dict[nn.Parameter, float]
) -> None:
    for group in list(optimizer.param_groups):
        # A group can hold many layers' weights, so each of these gets one of its own.
        scaled = [weight for weight in group["params"] if weight in factors]
        group["params"] = [weight for weight in group["params"] if weight not in factors]
        for weight in scaled:
            rate = group["lr"] * factors[weight]
            optimizer.add_param_group({**group, "params": [weight], "lr": rate})
