"""The rendering of a report's template. Every value is escaped, so what users typed stays text."""

from functools import cache
from pathlib import Path

import jinja2

from encoderguard.reports import wording
from encoderguard.terminal.output import format_number, format_p_value


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "p": format_p_value,
        "figure": format_number,
        "count": "{:,}".format,
        "counted": wording.counted,
        "listed": wording.listed,
        "one_in": wording.one_in,
        "date": wording.long_date,
        "time": wording.exact_time,
    }
    return environment


def render_page(template: Path, **values: object) -> str:
    """Return the HTML of a Jinja template, which may extend `base.html`, filled with `values`."""
    return _environment(template.parent).get_template(template.name).render(values)
