"""`ev-detectron export`."""

import argparse

from ..errors import InputError
from ..loading import EvidenceCheckpointer, export_weights, load_model
from ..training.energy_hook import calibrate, calibration_set
from .common import config_from


def run(args: argparse.Namespace) -> None:
    """Write the config's weights as safetensors, after calibrating the energy if asked to."""
    if args.output.suffix != ".safetensors":
        raise InputError(f"--output must end in .safetensors, not '{args.output}'.")
    cfg = config_from(args)
    model = load_model(cfg)
    if args.calibrate:
        data = calibration_set(cfg, model)
        # Rounding to float16 can change a detection, so calibrate on the rounded weights.
        export_weights(model, args.output)
        EvidenceCheckpointer(model).load(str(args.output))
        calibrate(cfg, model, data)
    export_weights(model, args.output)
    print(f"Wrote {args.output} ({args.output.stat().st_size / 1e6:.1f} MB).")
