"""`ev-detectron train`."""

import argparse
import shlex
from collections.abc import Callable
from functools import partial

from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser, default_setup
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from ..errors import InputError
from ..inference import launch
from ..loading import load_model
from ..loading.hugging_face import is_hugging_face
from ..loading.lazy_configs import is_lazy
from ..loading.learned import is_extended
from ..training import EvidenceTrainer
from ..training.base_trainer import BaseTrainer
from .common import config_from, run_guarded

MakeTrainer = Callable[[CfgNode], BaseTrainer]


def run(args: argparse.Namespace, make_trainer: MakeTrainer = EvidenceTrainer) -> None:
    """Train, or with `--eval-only` evaluate, in as many processes as the arguments ask for."""
    cfg = config_from(args)
    if not args.eval_only and (is_hugging_face(cfg) or is_lazy(cfg)):
        kind = "A LazyConfig's" if is_lazy(cfg) else "A Hugging Face"
        raise InputError(
            f"{kind} model cannot be trained here. Train it with its own library. It takes "
            "evidence as it is: `predict` labels with it, and `train --eval-only` scores it."
        )
    if not args.eval_only and is_extended(cfg):
        raise InputError(
            "This model goes on learning with `ev-detectron learn`. `train --eval-only` scores it."
        )
    launch(
        partial(run_guarded, partial(_run_process, make_trainer)),
        args=(args,),
        device=cfg.MODEL.DEVICE,
        num_gpus=args.num_gpus,
        num_machines=args.num_machines,
        machine_rank=args.machine_rank,
        dist_url=args.dist_url or default_argument_parser().get_default("dist_url"),
    )


def _run_process(make_trainer: MakeTrainer, args: argparse.Namespace) -> None:
    # Read the config again, because a spawned process starts without the user's registrations.
    cfg = config_from(args)
    cfg.freeze()
    default_setup(cfg, argparse.Namespace(eval_only=args.eval_only, command=args.command_line))
    setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name="ev_detectron", abbrev_name="ev")

    if args.eval_only:
        if not cfg.DATASETS.TEST:
            raise InputError("DATASETS.TEST names no data set to evaluate on.")
        results = EvidenceTrainer.test(cfg, load_model(cfg, resume=args.resume))
        if comm.is_main_process():
            verify_results(cfg, results)
        return
    trainer = make_trainer(cfg)
    trainer.resume_or_load(resume=args.resume)
    trainer.evidence_model.provenance.setdefault("commands", []).append(
        shlex.join(args.command_line)
    )
    trainer.train()
