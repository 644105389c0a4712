"""The report as one HTML file, which loads nothing and runs nothing."""

import base64

import jinja2

from nextpick_trainer.evaluation import plots, tables
from nextpick_trainer.evaluation.metrics import CUT_OFFS


def as_html(report: tables.Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    images = {
        plot.__name__: base64.b64encode(plot(report)).decode()
        for plot in (plots.accuracy, plots.breakdowns, plots.reranks)
    }
    template = environment.get_template("page.html")
    return template.render(report=report, tables=tables, images=images, counts=CUT_OFFS)
