"""Fills the templates of this folder, in which users' text is always escaped."""

from typing import Any

import jinja2

import latens
from latens.plotting import state_colour
from latens.report import chart


def fill(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latens.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(colour=state_colour, box=f"0 0 {chart.WIDTH} {chart.HEIGHT}")
    return environment.get_template(template).render(version=latens.__version__, **values)
