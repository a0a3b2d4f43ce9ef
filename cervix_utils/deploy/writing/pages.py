"""The pages of a model. Each is one file, with the report's stylesheet inside it."""

from pathlib import Path
from typing import Any

from cervix_utils.reporting.templating import environment

_TEMPLATES = environment(Path(__file__).with_name("templates"))


def render(template: str, **values: Any) -> str:
    """The HTML of `templates/<template>.html.j2`, filled with the values."""
    return _TEMPLATES.get_template(f"{template}.html.j2").render(**values)
