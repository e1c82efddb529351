"""How the time and memory of `ev-detectron predict` grow with the number of images."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from detectron2.config import CfgNode
from tabulate import tabulate

from ...data.files.coco import Record
from ...errors import InputError
from ...evaluation import EvaluationSet
from ...loading import load_model
from ...runtime.parameters import device_of
from .measuring import describe_hardware


def benchmark_scaling(
    cfg: CfgNode, dataset: str, counts: Sequence[int], flags: Sequence[str]
) -> str:
    """A report in Markdown. Each count is a run of its own, which repeats the data set's images.

    Args:
        flags: further arguments of `predict`.
    """
    model = load_model(cfg)
    data = EvaluationSet(cfg, dataset, model)
    lines = []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            _link_images(list(islice(cycle(data.records), count)), Path(folder))
            Path(folder, "config.yaml").write_text(cfg.dump(), encoding="utf-8")
            seconds, peak = _predict(Path(folder), flags)
        lines.append([count, f"{seconds:.0f}", f"{seconds / count:.3f}", f"{peak / 1e6:.0f}"])
    columns = ["images", "seconds, with start-up", "seconds an image", "peak resident MB"]
    table = tabulate(lines, columns, tablefmt="github", disable_numparse=True)
    return f"{data.description}. {describe_hardware(device_of(model))}.\n\n{table}\n"


def _link_images(records: Sequence[Record], folder: Path) -> None:
    (folder / "images").mkdir()
    with (folder / "evidence.jsonl").open("w", encoding="utf-8") as file:
        for index, record in enumerate(records):
            source = Path(record["file_name"]).resolve()
            link = folder / "images" / f"{index:07}{source.suffix}"
            link.symlink_to(source)
            print(json.dumps({"file_name": link.name, **record["evidence"].to_dict()}), file=file)


def _predict(folder: Path, flags: Sequence[str]) -> tuple[float, int]:
    """The seconds that the command took, and its peak resident bytes."""
    command = [sys.executable, "-m", "ev_detectron", "predict", str(folder / "images"), *flags]
    for flag, name in (
        ("evidence", "evidence.jsonl"),
        ("config-file", "config.yaml"),
        ("output", "out"),
    ):
        command += [f"--{flag}", str(folder / name)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise InputError(f"`ev-detectron predict` ended with status {process.returncode}.")
    # Linux counts in kilobytes, and macOS in bytes.
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
