"""HTML from this package's templates. Names of files and classes are escaped, so they stay text."""

from pathlib import Path
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html.j2").render(**values)
