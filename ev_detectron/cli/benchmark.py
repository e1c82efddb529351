"""`ev-detectron benchmark`."""

import argparse
import tempfile
from pathlib import Path

from ..errors import InputError
from ..experiments.benchmark import (
    benchmark_inference,
    benchmark_scaling,
    benchmark_training,
    save_random_weights,
)
from ..loading.hugging_face import is_hugging_face
from ..loading.lazy_configs import is_lazy
from .common import config_from


def run(args: argparse.Namespace) -> None:
    """Run the benchmark that `args.subject` names, and print its table."""
    cfg = config_from(args)
    if is_hugging_face(cfg) or is_lazy(cfg):
        raise InputError(
            "The benchmark needs a YAML config or a ready model. `compare` times any other model."
        )
    if args.subject == "training":
        print(benchmark_training(cfg, args.steps))
        return
    cfg.EVIDENCE.TEST.ORACLE_TAGS |= args.oracle_tags
    dataset = args.dataset or next(iter(cfg.DATASETS.TEST), None)
    if not dataset:
        raise InputError("DATASETS.TEST is empty. Name a data set with --dataset.")
    with tempfile.TemporaryDirectory() as folder:
        if args.random_weights:
            cfg.MODEL.WEIGHTS = str(save_random_weights(cfg, dataset, Path(folder)))
        if args.subject == "inference":
            print(benchmark_inference(cfg, dataset, args.images, args.only))
        else:
            flags = ["--no-pictures"] if args.no_pictures else []
            flags += [f"--import={module}" for module in args.imports]
            print(benchmark_scaling(cfg, dataset, args.images, flags))
