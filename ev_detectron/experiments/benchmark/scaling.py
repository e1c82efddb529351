"""How the time and memory of `ev-detectron predict` grow with the number of images."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from detectron2.config import CfgNode
from tabulate import tabulate

from ...conditioning.shared_state import cpu_threads
from ...data.files.coco import Record
from ...data.files.images import read_image
from ...errors import InputError
from ...evaluation import EvaluationSet
from ...inference import EvidencePredictor
from ...runtime.parameters import device_of
from .measuring import describe_hardware, timed

_MOST_TIMED_AGAIN = 200


def benchmark_scaling(
    cfg: CfgNode, dataset: str, counts: Sequence[int], flags: Sequence[str]
) -> str:
    """A report in Markdown. Each count is a run of its own, which repeats the data set's images.

    Args:
        flags: further arguments of `predict`.
    """
    predictor = EvidencePredictor(cfg)
    data = EvaluationSet(cfg, dataset, predictor.model)
    lines = []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            records = list(islice(cycle(data.records), count))
            _link_images(records, Path(folder))
            Path(folder, "config.yaml").write_text(cfg.dump(), encoding="utf-8")
            seconds, warm, peak = _predict(Path(folder), flags)
        line = [count, f"{seconds:.0f}", f"{peak / 1e6:.0f}"]
        if count > 1:
            each = warm / (count - 1)
            line.append(f"{each:.3f}")
            if count <= _MOST_TIMED_AGAIN:
                line.append(f"{each / _model_seconds(predictor, records):.2f}")
        lines.append(line + [""] * (5 - len(line)))
    columns = ["images", "seconds, with start-up", "peak resident MB"]
    columns += ["seconds for each further image", "that / the model's own"]
    table = tabulate(lines, columns, tablefmt="github", disable_numparse=True)
    with cpu_threads(cfg.EVIDENCE.CPU_THREADS):
        hardware = describe_hardware(device_of(predictor.model))
    return f"{data.description}. {hardware}.\n\n{table}\n"


def _model_seconds(predictor: EvidencePredictor, records: Sequence[Record]) -> float:
    """The mean time from a decoded image to its conditioned output, without the first image."""
    device = device_of(predictor.model)
    calls = (partial(predictor, read_image(r["file_name"], "BGR"), r["evidence"]) for r in records)
    return statistics.mean([timed(call, device)[0] for call in calls][1:])


def _link_images(records: Sequence[Record], folder: Path) -> None:
    (folder / "images").mkdir()
    with (folder / "evidence.jsonl").open("w", encoding="utf-8") as file:
        for index, record in enumerate(records):
            source = Path(record["file_name"]).resolve()
            link = folder / "images" / f"{index:07}{source.suffix}"
            link.symlink_to(source)
            print(json.dumps({"file_name": link.name, **record["evidence"].to_dict()}), file=file)


def _predict(folder: Path, flags: Sequence[str]) -> tuple[float, float, int]:
    """The command's seconds, those after its first image's record, and its peak resident bytes."""
    command = [sys.executable, "-m", "ev_detectron", "predict", str(folder / "images"), *flags]
    for flag, name in (
        ("evidence", "evidence.jsonl"),
        ("config-file", "config.yaml"),
        ("output", "out"),
    ):
        command += [f"--{flag}", str(folder / name)]
    start = time.time()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise InputError(f"`ev-detectron predict` ended with status {process.returncode}.")
    end = time.time()
    first = min(path.stat().st_mtime for path in (folder / "out").rglob("*.jsonl"))
    # Linux counts in kilobytes, and macOS in bytes.
    return end - start, end - first, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
