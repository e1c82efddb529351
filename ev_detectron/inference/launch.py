"""Starting processes, through Detectron2's launcher or under `torchrun`."""

import gc
import os
import traceback
from collections.abc import Callable
from typing import Any

import torch
from detectron2.engine import launch as launch_on_gpus
from detectron2.engine.launch import DEFAULT_TIMEOUT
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
        _run_and_leave(main, args)
    elif num_gpus * num_machines <= 1:
        main(*args)
    elif not on_gpu or num_gpus > torch.cuda.device_count():
        raise InputError(
            f"--num-gpus {num_gpus} on {num_machines} machine(s) needs that many GPUs on each. For "
            "several CPU processes, use `torchrun --nproc-per-node N tools/train_net.py ...`."
        )
    else:
        launch_on_gpus(
            _run_and_leave,
            num_gpus_per_machine=num_gpus,
            num_machines=num_machines,
            machine_rank=machine_rank,
            dist_url=dist_url,
            args=(main, args),
        )


def _join_torchrun(on_gpu: bool) -> None:
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=DEFAULT_TIMEOUT)
    # Detectron2 reads local ranks from this group. v0.6 has no public way to set it.
    comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(
        int(os.environ["LOCAL_WORLD_SIZE"]), timeout=DEFAULT_TIMEOUT
    )


def _run_and_leave(main: Callable[..., None], args: tuple[Any, ...]) -> None:
    """Run `main`, then free the process groups.

    A gloo thread takes the GIL to release the tensors of its last collective. If Python is shutting
    down by then, the process aborts. The threads are joined only when the last reference to their
    group goes, and `destroy_process_group` alone leaves several.
    """
    try:
        main(*args)
        comm.synchronize()
    except BaseException as error:
        _clear_frames(error)
        # Destroying an NCCL group would wait for processes that still work, and hide the error.
        _free_groups(backends={"gloo"})
        raise
    _free_groups(backends={"gloo", "nccl"})


def _clear_frames(error: BaseException | None) -> None:
    """Drop the local variables that tracebacks keep alive, such as a trainer and its group."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _free_groups(backends: set[str]) -> None:
    # DistributedDataParallel sits in reference cycles. It must go first: as a group's last owner,
    # it would join the threads while holding the GIL.
    gc.collect()
    comm._LOCAL_PROCESS_GROUP = None
    comm._get_global_gloo_group.cache_clear()
    for group in reversed(list(distributed.distributed_c10d._world.pg_map)):
        if distributed.get_backend(group) in backends:
            distributed.destroy_process_group(group)
