"""`ev-detectron energy`."""

import argparse

from detectron2.config import CfgNode

from ..labelling import Export, Plan
from ..labelling.energy import TABLE, EnergyProject
from .common import config_from
from .projects import label_and_export, run_in_processes

_IMAGES_PRINTED = 5


def run(args: argparse.Namespace) -> None:
    """Score the images, write the table, and print the least trusted."""
    run_in_processes(_rank, args, config_from(args))


def _rank(cfg: CfgNode, args: argparse.Namespace) -> str | None:
    project = EnergyProject(
        args.inputs, args.output, cfg, pictures=not args.no_pictures, drop_missing=args.drop_missing
    )
    project.check_export()

    def describe(plan: Plan, export: Export) -> None:
        # Results that are only exported may be another model's.
        dataset = "" if args.export_only else project.calibration.dataset
        scale = f" 0 is the mean on {dataset}." if dataset else ""
        print(f"Wrote {args.output / TABLE}.{scale} The least trusted:")
        for name in export.images[:_IMAGES_PRINTED]:
            print(f"  {project.energy(name):+.2f}  {name}")

    return label_and_export(project, args, project.export, describe)
