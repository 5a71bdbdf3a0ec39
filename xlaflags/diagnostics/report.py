"""One self-contained HTML page about a run."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from xlaflags import __version__
from xlaflags.diagnostics import graph, units
from xlaflags.errors import Error
from xlaflags.options import values


def render(runs: Sequence[tuple[Any, str | None]], failures: Sequence[Mapping[str, Any]]) -> str:
    """`runs` are results, each with its graph as DOT."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "seconds": units.seconds,
        "size": units.size,
        "rate": units.rate,
        "spell": values.spell,
    }
    template = environment.from_string(
        Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    )
    versions = {
        "xlaflags": __version__,
        "jax": version("jax"),
        "jaxlib": version("jaxlib"),
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    drawn = [(result, dot, _svg(dot)) for result, dot in runs]
    return template.render(runs=drawn, failures=failures, versions=versions)


def _svg(dot: str | None) -> str | None:
    try:
        return graph.to_svg(dot) if dot else None
    except Error:
        return None
