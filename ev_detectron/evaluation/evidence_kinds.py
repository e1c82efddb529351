"""Each kind of true evidence by itself, from a data set's captions and ground truth."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..conditioning.regions import CONFIDENT_SCORE
from ..data import load_records
from ..data.records import oracle_counts, oracle_evidence
from ..evidence import Evidence
from ..outputs.base import Result
from .evaluation_set import EvaluationSet
from .false_evidence import swapped_evidence


class EvidenceKind(NamedTuple):
    """One kind of evidence for a data set.

    Attributes:
        evidence: by image id.
        as_tags: for counts, the name of the kind that gives the same classes as tags.
        is_true: false for a control.
    """

    name: str
    evidence: dict[Any, Evidence]
    as_tags: str = ""
    is_true: bool = True


def evidence_kinds(data: EvaluationSet) -> Iterator[EvidenceKind]:
    """Those that `data` has. A caption comes with its control."""
    labels, image_ids = data.labels, {record["image_id"] for record in data.labelled}
    # Loaded again, as `data` holds only the captions that EVIDENCE.TEST asks for.
    captioned = [
        {**record, "evidence": Evidence(captions=record["evidence"].captions[:1])}
        for record in load_records(data.name, labels, len(data.classes))
        if record["image_id"] in image_ids
    ]
    if any(record["evidence"] for record in captioned):
        yield EvidenceKind("one caption", {r["image_id"]: r["evidence"] for r in captioned})
        yield EvidenceKind("another image's caption", swapped_evidence(captioned), is_true=False)

    if all(labels.present(record) is None for record in data.labelled):
        return
    for counted in (False, True) if labels.are_objects else (False,):
        for claim, exhaustive in (("rest unknown", False), ("exhaustive", True)):
            evidence = {}
            for record in data.labelled:
                oracle = oracle_evidence(record, labels, data.classes, counted=counted)
                evidence[record["image_id"]] = oracle if exhaustive else _partial(oracle)
            as_tags = f"oracle tags, {claim}"
            if counted:
                yield EvidenceKind(f"oracle counts, {claim}", evidence, as_tags)
            else:
                yield EvidenceKind(as_tags, evidence)


def _partial(evidence: Evidence) -> Evidence:
    return replace(evidence, tags_exhaustive=False)


def overcounted_classes(data: EvaluationSet, plain: list[Result], results: list[Result]) -> int:
    """In all images, the classes with more confident detections than both the truth and `plain`."""
    before, after = (
        Counter((r["image_id"], r["category_id"]) for r in found if r["score"] > CONFIDENT_SCORE)
        for found in (plain, results)
    )
    truth = {
        (record["image_id"], data.classes.category_ids[index]): count
        for record in data.labelled
        for index, count in oracle_counts(record).items()
    }
    return sum(after[key] > max(count, before[key]) for key, count in truth.items())
