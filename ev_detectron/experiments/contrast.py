"""Training runs side by side, from their `resamples.json`, with paired intervals."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from ..errors import InputError, check_format_version, suggestion
from ..evaluation.evaluator import RESAMPLES_FILE, RESAMPLES_VERSION
from ..evaluation.resampling import with_interval


def contrast(rows: Mapping[str, Sequence[Path]], measures: Sequence[str] = ()) -> str:
    """A Markdown table in which each row is compared with the first.

    Args:
        rows: by name, the folders of one or more runs, such as seeds, whose scores are averaged.
        measures: the columns. By default, all that the first row has.
    """
    runs = {name: [_read(folder) for folder in folders] for name, folders in rows.items()}
    baseline = next(iter(runs.values()))
    first, known = baseline[0], baseline[0]["measures"]
    for run in (run for seeds in runs.values() for run in seeds):
        if (run["images"], run["resamples"]) != (first["images"], first["resamples"]):
            raise InputError(
                f"{run['path']} and {first['path']} differ in their images or in "
                "EVIDENCE.TEST.RESAMPLES, so they cannot be paired."
            )
    for measure in measures:
        if measure not in known:
            raise InputError(f"{first['path']} has no '{measure}'.{suggestion(measure, known)}")
    columns = list(measures or known)
    table = [
        [
            name,
            len(seeds),
            *(_cell(seeds, None if seeds is baseline else baseline, m) for m in columns),
        ]
        for name, seeds in runs.items()
    ]
    headers = ["", "runs", *columns]
    return f"{first['data']}\n\n{tabulate(table, headers, 'github', disable_numparse=True)}\n"


def _cell(runs: list[dict], baseline: list[dict] | None, measure: str) -> str:
    if not all(measure in run["measures"] for run in runs):
        return ""
    by_run = _samples(runs, measure)
    mean = by_run.mean(axis=0)
    if not math.isfinite(mean[0]):
        return ""
    digits = 2 if abs(mean[0]) >= 1 else 4
    text = f"{mean[0]:.{digits}f}"
    if len(runs) > 1:
        text += f" ±{by_run[:, 0].std(ddof=1):.{digits}f}"
    if baseline is None or not all(measure in run["measures"] for run in baseline):
        return text
    other = _samples(baseline, measure).mean(axis=0)
    if runs[0]["measures"][measure]["is_error"]:
        change = "{:+.1f}% [{:+.1f}, {:+.1f}]".format(*with_interval(100 * (mean / other - 1)))
    else:
        change = "{:+.2f} [{:+.2f}, {:+.2f}]".format(*with_interval(mean - other))
    return f"{text}, {change}"


def _samples(runs: list[dict], measure: str) -> np.ndarray:
    return np.array([run["measures"][measure]["samples"] for run in runs], dtype=float)


def _read(folder: Path) -> dict[str, Any]:
    candidates = (folder / RESAMPLES_FILE, folder / "inference" / RESAMPLES_FILE)
    if (path := next(filter(Path.is_file, candidates), None)) is None:
        raise InputError(
            f"{folder} has no {RESAMPLES_FILE}. Evaluate with EVIDENCE.TEST.RESAMPLES 1000. After "
            "several test sets, name the folder of one, under inference/."
        )
    try:
        run = json.loads(path.read_bytes())
        check_format_version(run["format_version"], RESAMPLES_VERSION, str(path))
        resamples = len(next(iter(run["measures"].values()))["samples"])
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, StopIteration):
        raise InputError(f"{path} is damaged, or holds no scores.") from None
    return {**run, "path": path, "resamples": resamples}
