"""A comparison as Markdown tables, and as a page."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..conditioning.regions import CONFIDENT_SCORE
from ..evaluation.json_files import write_json
from ..evaluation.metrics.instance_scores import CALIBRATED_FROM, PRECISION_RECALL_SCORE
from ..evaluation.single_tags import SURE_SCORE
from ..outputs.pages import render
from .compare import BASELINES
from .plots import plot_actions, plot_gains, plot_sweeps

Row = dict[str, Any]
# A line of a table, by header.
Line = dict[str, Any]
_DETAILS = ("by_size", "IoU", "words")
_SINGLE_TAGS = {
    "others_kept": ("true", "confident detections of other classes that remain"),
    "invented": ("falsely present", "images that gain a confident object of its class"),
    "sure_kept": ("falsely absent", f"its detections over {SURE_SCORE} that stay confident"),
}


def save_comparison(comparison: dict[str, Any], stem: Path) -> None:
    """Write `stem` with .json, .md and .html, and with _sweeps.png and _actions.png if it can."""
    write_json(Path(f"{stem}.json"), comparison)
    Path(f"{stem}.md").write_text(format_comparison(comparison), encoding="utf-8")
    sweeps, actions = plot_sweeps(comparison), plot_actions(comparison)
    for name, png in (("sweeps", sweeps), ("actions", actions)):
        if png:
            Path(f"{stem}_{name}.png").write_bytes(png)
    plots = {
        "Gains, with 95% intervals": plot_gains(comparison),
        "Sweeps": sweeps,
        "Errors against actions": actions,
    }
    Path(f"{stem}.html").write_bytes(_page(comparison, plots))


def format_comparison(comparison: dict[str, Any]) -> str:
    """What `compare` returned, as Markdown tables."""
    tables = (
        part for title, lines in _tables(comparison).items() for part in (title, _markdown(lines))
    )
    parts = [_description(comparison), *filter(None, tables), _notes(comparison)]
    return "\n\n".join(parts) + "\n"


def _page(comparison: dict[str, Any], plots: dict[str, bytes | None]) -> bytes:
    return render(
        "experiments/comparison.html",
        description=_description(comparison),
        notes=_notes(comparison),
        tables=_tables(comparison),
        plots={title: base64.b64encode(png).decode() for title, png in plots.items() if png},
    )


def _description(comparison: dict[str, Any]) -> str:
    return comparison["data"] + (", multi-scale" if comparison["multi_scale"] else "")


def _tables(comparison: dict[str, Any]) -> dict[str, list[Line]]:
    """By title. The main one has none."""
    measures, rows = comparison["measures"], comparison["rows"]
    main = [row for row in rows if not row["study"]]
    tables = {"": _gains_table(main, measures, timed=comparison["timed_images"] > 0)}
    for task, measure in measures.items():
        of_task = [row for row in main if row["task"] == task]
        tables[f"Details of {measure['label']}"] = _details_table(of_task)
    tables["Studies"] = _gains_table([row for row in rows if row["study"]], measures, timed=False)
    if figures := comparison["single_tags"]:
        tables["Single tags"] = _single_tags_table(figures)
    tables["Review queue"] = [
        {"figure": name, "value": "{:.3f} [{:.3f}, {:.3f}]".format(*values)}
        for name, values in (comparison["review_queue"] or {}).items()
    ]
    if user := comparison["simulated_user"]:
        tables[f"A simulated user, and {user['missed']} missed objects"] = [
            {"figure": name, **{k: "{:.2f} [{:.2f}, {:.2f}]".format(*v) for k, v in row.items()}}
            for name, row in user["table"].items()
        ]
    return {title: lines for title, lines in tables.items() if lines}


def _notes(comparison: dict[str, Any]) -> str:
    notes = [
        f"Brackets are paired 95% intervals from {comparison['resamples']} resamples of images."
    ]
    if any(row["method"] == "prune" and row["study"] for row in comparison["rows"]):
        notes.append("With wrong or missing tags, prune gets the same tags.")
    if "bbox" in comparison["measures"]:
        notes.append(
            f"Precision, recall and F1 are at IoU 0.5, of scores over {CONFIDENT_SCORE} (in the "
            f"details, from {PRECISION_RECALL_SCORE}). Overcounted is how often an image has more "
            "such detections of a class than both the truth and plain inference. AP50 is AP at "
            f"IoU 0.5. ECE is the expected calibration error of scores over {CALIBRATED_FROM}."
        )
    if comparison["simulated_user"]:
        notes.append(
            "The simulated user starts from plain inference. Its baseline is the refiner on the "
            "clicks alone, and deletion of one label."
        )
    if timed := comparison["timed_images"]:
        notes.append(f"Times are medians over up to {timed} images on {comparison['device']}.")
    return " ".join(notes)


def _gains_table(rows: list[Row], measures: dict[str, Any], *, timed: bool) -> list[Line]:
    lines, counted = [], any("gain_over_tags" in row for row in rows)
    baselines = [*BASELINES, "tags"] if counted else BASELINES
    for row in rows:
        measure = measures[row["task"]]
        line = {"study": row["study"]} if row["study"] else {}
        line |= {"method": row["method"], "measure": measure["label"]}
        line["score"] = f"{row[measure['name']]:.2f}"
        for name in baselines:
            gain = row.get(f"gain_over_{name}")
            line[f"gain over {name}"] = _gain_text(gain, measure["name"]) if gain else ""
        if confident := row.get("confident"):
            line |= {name: _figure_text(confident[name]) for name in ("precision", "recall", "F1")}
            line["F1 over none"] = _gain_text(confident["gain_over_none"], "F1")
            line["ECE"] = _figure_text(confident["ECE"])
            line["overcounted"] = confident["overcounted"]
        if timed:
            line["s/image"] = f"{row['seconds_per_image']:.2f}"
        lines.append({**line, "fallbacks": row["images"]["fallback"]})
    return lines


def _figure_text(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.1f}"


def _gain_text(gain: dict[str, float], name: str) -> str:
    return f"{gain[name]:+.2f} [{gain['low']:+.2f}, {gain['high']:+.2f}]"


def _single_tags_table(figures: dict[str, Any]) -> list[Line]:
    lines = []
    for name, (tag, counted) in _SINGLE_TAGS.items():
        count, cases = figures[name]["count"], figures[name]["of"]
        share = f"{count / cases:.1%} ({count} of {cases})" if cases else "-"
        lines.append({"one tag": tag, "share of": counted, figures["method"]: share})
    return lines


def _details_table(rows: list[Row]) -> list[Line]:
    """A line for each figure, and a column for each method."""
    lines: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        for name, value in _flattened({key: row[key] for key in _DETAILS if key in row}):
            method = row["method"].partition(":")[0]
            lines[name.removeprefix("by_size ")][method] = _figure_text(value)
    return [{"": name, **cells} for name, cells in lines.items()]


def _flattened(figures: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name} ")
        else:
            yield prefix + name, value


def _markdown(lines: list[Line]) -> str:
    """Names of classes and rows are the user's, and must stay text."""
    special = str.maketrans({character: f"\\{character}" for character in "\\|<*`"})

    def text(cell: Any) -> str:
        return " ".join(str(cell).translate(special).replace("](", "]\\(").split())

    escaped = [{text(header): text(cell) for header, cell in line.items()} for line in lines]
    return tabulate(escaped, "keys", tablefmt="github", disable_numparse=True)
