"""HTML pages that need no network. Every value is escaped."""

from typing import Any

import jinja2


def render(template: str, **values: Any) -> bytes:
    loader, strict = jinja2.PackageLoader(__name__, "."), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict)
    return environment.get_template(template).render(values).encode(errors="replace")
