"""Writes a report as one HTML page that needs no other file and no network."""

import base64
import importlib.resources
import json
import string
from typing import Any

from stenet_jax import metrics
from stenet_jax.evaluation.report.breakdown import Breakdown
from stenet_jax.evaluation.report.content import Report
from stenet_jax.evaluation.report.sections import Section
from stenet_jax.utils import tables
from stenet_jax.utils.text import sanitise_text


def render_page(report: Report, breakdown: Breakdown, curves_png: bytes) -> str:
    files = importlib.resources.files(__package__)
    data = {
        "metrics": metrics.TITLES,
        "compared": list(map(sanitise_text, report.compared_methods)),
        "datasets": [_describe_dataset(section) for section in report.sections],
    }
    return string.Template(files.joinpath("page.html").read_text()).substitute(
        tables=tables.render_html(report),
        breakdown=tables.render_html(breakdown),
        curves=_encode_base64(curves_png),
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),  # No name can end the script element.
        script=files.joinpath("gallery.js").read_text(),
    )


def _describe_dataset(section: Section) -> dict[str, Any]:
    scores_by_method = [
        dict(zip(result.names, result.image_scores.round(4).tolist(), strict=True))
        for result in section.metrics_by_method.values()
    ]
    return {
        "title": sanitise_text(section.title),
        "references": [*section.scorer.ground_truth.input_roles, "mask"],
        "methods": list(map(sanitise_text, section.metrics_by_method)),
        "images": [
            {
                "name": sanitise_text(name),
                "scores": [scores.get(name) for scores in scores_by_method],
                "thumbnail": _encode_base64(details.thumbnail),
            }
            for name, details in section.details_by_image.items()
        ],
    }


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
