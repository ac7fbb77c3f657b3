"""Metrics to files. The page is made from the metrics alone, so metrics.json has every number on it."""

import base64
from dataclasses import dataclass
from typing import Any

import jinja2

from dsca_ray import storage
from dsca_ray.report import wording
from dsca_ray.report.figures import draw

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Evaluation:
    path: str  # the folder that holds it
    metrics: dict[str, Any]

    @property
    def page(self) -> str:
        return storage.join(self.path, "report.html")

    @property
    def km_plot(self) -> str:
        return storage.join(self.path, "km.png")

    def summary(self) -> str:
        return f"{wording.summary(self.metrics)}\nReport: {self.page}"

    def __repr__(self) -> str:
        return self.summary()


def write_report(folder: str, metrics: dict[str, Any]) -> Evaluation:
    report = Evaluation(folder, {"format_version": FORMAT_VERSION} | metrics)
    figures = draw(metrics)
    for name, files in figures.items():
        for kind in ("png", "svg"):
            path = storage.join(folder, "figures", f"{name}.{kind}")
            if files:
                storage.write_bytes(path, files[kind])
            else:
                storage.remove(path)  # an earlier evaluation's
    storage.write_bytes(report.km_plot, figures["km"]["png"])

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dsca_ray.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    images = {name: base64.b64encode(files["svg"]).decode() for name, files in figures.items() if files}
    page = environment.get_template("report.html.j2").render(metrics, images=images, say=wording)
    storage.write_text(report.page, page)
    storage.write_json(storage.join(folder, "metrics.json"), report.metrics)
    return report
