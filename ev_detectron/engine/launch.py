"""Starting processes, through Detectron2's launcher or under `torchrun`."""

import os
from collections.abc import Callable
from typing import Any

import torch
from detectron2.engine import launch as launch_on_gpus
from detectron2.utils import comm
from torch import distributed

from ..errors import InputError


def launch(
    main: Callable[..., None],
    *,
    args: tuple[Any, ...] = (),
    device: str,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> None:
    """Run `main(*args)` in every process. Under `torchrun`, its settings replace the counts."""
    on_gpu = device.startswith("cuda")
    if "LOCAL_WORLD_SIZE" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _join_torchrun(on_gpu)
        main(*args)
        comm.synchronize()
        distributed.destroy_process_group()
        return
    if num_gpus * num_machines > 1 and (not on_gpu or num_gpus > torch.cuda.device_count()):
        raise InputError(
            f"--num-gpus {num_gpus} on {num_machines} machine(s) needs that many GPUs on each. For "
            "several CPU processes, use `torchrun --nproc-per-node N tools/train_net.py ...`."
        )
    launch_on_gpus(
        main,
        num_gpus_per_machine=num_gpus,
        num_machines=num_machines,
        machine_rank=machine_rank,
        dist_url=dist_url,
        args=args,
    )


def _join_torchrun(on_gpu: bool) -> None:
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    # Detectron2 reads local ranks from this group. v0.6 has no public way to set it.
    comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))
