"""Writing results."""

import json
from pathlib import Path
from typing import Any


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Scores that are undefined (NaN) become null, so that any JSON reader takes the file."""
    cleaned = json.loads(json.dumps(content), parse_constant=lambda _: None)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(cleaned, indent=2) + "\n")
