"""A comparison's plots, as PNGs."""

import io
from collections import defaultdict
from typing import Any

from .compare import BASELINES


def plot_gains(comparison: dict[str, Any]) -> bytes:
    """Each method's gain over plain inference with its interval, a panel for each measure."""
    measures, main = comparison["measures"], [row for row in comparison["rows"] if not row["study"]]
    figure = _figure(3 + 3.5 * len(measures), 1 + 0.35 * len(main) / len(measures))
    (all_axes,) = figure.subplots(1, len(measures), squeeze=False, sharey=True)
    for axes, (task, measure) in zip(all_axes, measures.items(), strict=True):
        rows = [row for row in reversed(main) if row["task"] == task]
        gains, places = [row["gain_over_none"] for row in rows], range(len(rows))
        axes.axvline(0, color="grey", linestyle=":")
        axes.hlines(places, *([gain[end] for gain in gains] for end in ("low", "high")))
        axes.plot([gain[measure["name"]] for gain in gains], places, "o")
        axes.set_yticks(places, [row["method"] for row in rows], parse_math=False)
        axes.set_xlabel(f"{measure['label']}: gain over none", parse_math=False)
    return _png(figure)


def plot_actions(comparison: dict[str, Any]) -> bytes | None:
    """The errors that are left after each of the simulated user's actions, if there was one."""
    if not (user := comparison["simulated_user"]):
        return None
    axes = (figure := _figure(5.5, 3.6)).subplots()
    axes.set_title(comparison["data"].partition(", with ")[0], fontsize="medium", parse_math=False)
    for tool, samples in user["errors"].items():
        errors = [value for value, *_ in samples]
        axes.plot(errors, "o-", label=tool)
    axes.axhline(errors[0], color="grey", linestyle=":", label="plain inference")
    axes.set(xlabel="actions an image", ylabel="wrong and missed masks an image")
    axes.locator_params(axis="x", integer=True)
    axes.legend(fontsize="small")
    return _png(figure)


def _figure(width: float, height: float) -> Any:
    # Importing it reads its font cache.
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return file.getvalue()


def plot_sweeps(comparison: dict[str, Any]) -> bytes | None:
    """The headline measure against each swept setting, if there is any."""
    task, measure = next(iter(comparison["measures"].items()))
    rows = [row for row in comparison["rows"] if row["task"] == task]
    sweeps = defaultdict(list)
    for row in sorted((row for row in rows if row["sweep"]), key=lambda row: row["sweep"][1]):
        sweeps[row["study"]].append(row)
    if not sweeps:
        return None

    name = measure["name"]
    baselines = {r["method"]: r[name] for r in rows if r["method"] in BASELINES and not r["study"]}
    figure = _figure(4.5 * len(sweeps), 3.6)
    figure.suptitle(comparison["data"], fontsize="medium", parse_math=False)
    (all_axes,) = figure.subplots(1, len(sweeps), squeeze=False, sharey=True)
    for axes, (study, points) in zip(all_axes, sweeps.items(), strict=True):
        values = [row["sweep"][1] for row in points]
        band = (
            [baselines["none"] + r["gain_over_none"][e] for r in points] for e in ("low", "high")
        )
        axes.plot(values, [row[name] for row in points], "o-", label="conditioned")
        axes.fill_between(values, *band, alpha=0.2, label="95% interval of its gain")
        for baseline, style in zip(BASELINES, (":", "--"), strict=True):
            axes.axhline(baselines[baseline], color="grey", linestyle=style, label=baseline)
        positive = [value for value in values if value > 0]
        if positive and max(positive) >= 8 * min(positive):
            axes.set_xscale("symlog", linthresh=min(positive), linscale=0.3)
            axes.minorticks_off()
            axes.autoscale()
        axes.set_xticks(values, [f"{value:g}" for value in values])
        axes.set_xlabel(study, fontsize="small", parse_math=False, wrap=True)
    all_axes[0].set_ylabel(measure["label"])
    all_axes[0].legend(fontsize="small")
    return _png(figure)
