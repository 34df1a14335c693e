"""Rendering of the Jinja templates in this package. Every value is HTML-escaped."""

import base64
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from resight.reports.summaries import (
    format_alteration,
    format_audio_status,
    format_match_location,
    format_member_details,
    format_origin,
    format_overlap,
    format_region,
    format_segments,
    format_span,
    format_totals,
    format_unread,
    get_shared_audio,
    list_timelines,
)
from resight.text import escape_control_characters, format_bytes, format_unsearched


def render_template(template_name: str, **values: object) -> str:
    """Render the template `template_name`.html with `values`."""
    return _get_environment().get_template(f"{template_name}.html").render(values)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("resight", "reports"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "printable": lambda value: escape_control_characters(str(value)),
        "format_alteration": format_alteration,
        "format_audio_status": format_audio_status,
        "format_bytes": format_bytes,
        "format_match_location": format_match_location,
        "format_member_details": format_member_details,
        "format_origin": format_origin,
        "format_overlap": format_overlap,
        "format_region": format_region,
        "format_segments": format_segments,
        "format_span": format_span,
        "format_totals": format_totals,
        "format_unsearched": format_unsearched,
        "format_unread": format_unread,
        "get_shared_audio": get_shared_audio,
        "list_timelines": list_timelines,
    }
    return environment
