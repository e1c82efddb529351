"""Reading the records of release 0.1.0, which are of version 1.

In place of the setup, they hold a digest of it. In place of the photo's digest and its evidence,
they hold one "key": a digest of the file's size and time, and of the evidence.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from detectron2.config import get_cfg
from detectron2.projects.deeplab import add_deeplab_config

from ...data.files.images import open_image
from ...evidence import Evidence
from ...inference import EvidencePredictor
from ..exports.exporter import PREDICTIONS
from ..image_files import ImageFile
from ..job import Job
from ..setups import MASKS, METHOD, PRECISION, REFINER, Setup, default_settings, settings_of
from ..store import SUMMARY, Record, Store, digest
from .pictures import matches_picture

_VERSION = "0.1.0"


def released_tables() -> dict[str, dict[str, Any]]:
    """What it takes to recognise the setup digests of 0.1.0. These values never change.

    Returns:
        "ready_setups": by the start of a digest, a ready model at its defaults, with its method,
        precision and device. "defaults": the config keys that it added and that affect predictions.
    """
    return json.loads(Path(__file__).with_name("release_0_1_0.json").read_text())


def released_setup(
    setup_hash: str, predictor: EvidencePredictor, now: Setup, store: Store
) -> Setup:
    """The setup whose digest is `setup_hash`. Its `model` or `task` is empty if it cannot be told.

    Args:
        now: the predictor's setup.
    """
    tables = released_tables()
    add_deeplab_config(stock := get_cfg())
    defaults, settings = default_settings(), settings_of(predictor.cfg)
    new_keys = defaults.keys() - settings_of(stock).keys() - tables["defaults"].keys()
    settings = {
        key: value
        for key, value in settings.items()
        if key not in new_keys and not key.startswith(REFINER)
    }
    unset = {k: v for k, v in tables["defaults"].items() if settings.get(k) == defaults.get(k)}
    classes, provenance = (now.class_names, now.category_ids), predictor.model.provenance
    for values, precision, device in product(
        ({**settings, **unset}, settings), ("bfloat16", "float32", "exact"), ("cpu", "cuda", "mps")
    ):
        tried = {**values, METHOD: now.method, PRECISION: precision}
        if digest([tried, now.weights, classes, provenance, device]) == setup_hash:
            chosen = [key for key in now.chosen if key in tried]
            tried[MASKS] = "model"
            return replace(now, version=_VERSION, device=device, settings=tried, chosen=chosen)

    unknown = ("", now.method, "unknown precision", "an unknown device")
    model, method, precision, device = tables["ready_setups"].get(setup_hash[:16], unknown)
    task, (names, ids) = now.task if model == now.model else "", classes
    if not task and (path := store.folder / PREDICTIONS).is_file():
        store.check_free([PREDICTIONS], store.files(SUMMARY))
        written = json.loads(path.read_bytes())
        method, categories = written["info"]["method"], written.get("categories", [])
        names, ids = [item["name"] for item in categories], [item["id"] for item in categories]
        # The exports treat all other tasks alike.
        task = "instances" if "categories" in written else "caption"
    settings = {METHOD: method, PRECISION: precision, MASKS: "model"}
    return Setup(_VERSION, model, "", "", device, task, names, ids, settings, [], [])


def is_result_of(job: Job, record: Record, content: Any, card: dict, folder: Path) -> bool:
    """Whether a record of version 1 is for this photo and evidence. Reads the photo.

    The key misses a photo that was turned, and rejects one that was copied. So the picture that was
    drawn on the photo decides where there is one, and the report's `card` stands for the evidence.
    """
    stat, photo = job.image.path.stat(), open_image(job.image.path)
    same_key = digest([(stat.st_size, stat.st_mtime_ns), job.evidence.to_dict()]) == record["key"]
    if photo.size != (content["image"]["width"], content["image"]["height"]):
        return False
    if not same_key and card.get("evidence") != job.lines:
        return False
    return matches_picture(photo, content, folder, default=same_key)


def recorded_job(store: Store, record: Record, card: dict[str, Any]) -> Job:
    """An image with the evidence of its record, of any version. See `released_cards`."""
    file, options = (
        ImageFile(Path(record["name"]), record["name"]),
        record.get("evidence_options", []),
    )
    if "evidence" not in record:
        evidence = _released_evidence(store.content(file.name), card)
        return Job(file, evidence, card.get("skipped", []), options)
    unfiltered = Evidence.parse(record.get("unfiltered")) or None
    return Job(file, Evidence.parse(record["evidence"]), record["skipped"], options, unfiltered)


def _released_evidence(content: Any, card: dict[str, Any]) -> Evidence:
    """That of a record of version 1, from its readings and from its `card` in the report."""
    readings, lines = content["image"]["readings"], card.get("evidence", [])

    def words(source: str) -> list[str]:
        return [reading["words"] for reading in readings if reading["source"] == source]

    mentions = [
        f"{'' if r['present'] else 'no '}{r['words']}"
        for r in readings
        if r["source"] == "captions"
    ]
    return Evidence(
        # Without the report, only the words that were read are left of the captions.
        captions=[line[1:-1] for line in lines if line[0] == line[-1] == '"'] or mentions,
        tags=words("tags"),
        absent_tags=words("absent_tags"),
        tags_exhaustive=any(line[0] != '"' and "nothing else" in line for line in lines),
        counts={r["words"]: r["count"] or 0 for r in readings if r["source"] == "counts"},
    )


def released_cards(folder: Path, records: Iterable[Record]) -> dict[str, dict[str, Any]]:
    """`cards_of` a folder with a record of version 1, whose evidence's words only they have."""
    return cards_of(folder) if any(record["format_version"] == 1 for record in records) else {}


def with_words(content: dict[str, Any], card: dict[str, Any]) -> dict[str, Any]:
    """A record's content, with the words of its card if it has none of its own."""
    for key in ("evidence", "skipped"):
        content["review"].setdefault(key, card.get(key, []))
    return content


def cards_of(folder: Path) -> dict[str, dict[str, Any]]:
    """By image name, the cards of the report that is in `folder`, if one is."""
    report = folder / "report.html"
    page = report.read_bytes() if report.is_file() else b""
    data = re.search(rb'<script type="application/json" id="data">(.*?)</script>', page)
    return {card["name"]: card for card in json.loads(data[1])["cards"]} if data else {}
