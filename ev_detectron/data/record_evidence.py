"""The evidence of a data set's record or of a training input, wherever in the dict it is."""

from collections.abc import Collection, Mapping
from typing import Any

from ..evidence import Evidence
from ..evidence.evidence import FIELD_NAMES


def with_gathered_evidence(record: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
    """Copy a record, with keys such as "tags" merged into an `Evidence` under "evidence".

    Args:
        keep: keys that are labels here, and not evidence.
    """
    gathered = dict(record)
    direct = {
        name: gathered.pop(name) for name in FIELD_NAMES if name in record and name not in keep
    }
    evidence = Evidence.parse(record.get("evidence"))
    gathered["evidence"] = evidence.merge(Evidence.parse(direct)) if direct else evidence
    return gathered
