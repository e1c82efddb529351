"""HTML pages that need no network. Every value is escaped."""

from typing import Any

import jinja2


def render(template: str, **values: Any) -> bytes:
    """Fill in a template, which is named by its path in the package."""
    loader, strict = jinja2.PackageLoader("ev_detectron", "."), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict)
    return environment.get_template(template).render(values).encode(errors="replace")
