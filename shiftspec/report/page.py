"""One self-contained page for a reviewer. All text passes through an escaping template."""

import hashlib
import platform
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from shiftspec.findings import Answer, Findings
from shiftspec.identify.explain import plain_meaning
from shiftspec.plan import setting_for
from shiftspec.report import advice, figures
from shiftspec.report.diagram import graph_of
from shiftspec.report.text import STATUS, particulars

MOST_PLOTTED = 60


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("shiftspec.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "figures": figures,
        "advice": advice,
        "particulars": particulars,
        "STATUS": STATUS,
        "MOST": MOST_PLOTTED,
    }
    return environment


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _by_name(answers: Iterable[Answer]) -> list[list[Answer]]:
    return [list(group) for _, group in groupby(answers, key=lambda answer: answer.name)]


def summary_of(findings: Findings) -> str:
    """The table of claims alone, for a notebook."""
    return str(_templates().get_template("tables.html").module.claims_table(findings.claims, True))  # type: ignore[attr-defined]


def page_of(findings: Findings) -> str:
    from shiftspec.report import plots

    spec = findings.resolved
    assert spec is not None
    graph = graph_of(spec, findings)
    settings = {target.name: setting_for(spec, target, ()) for target in spec.targets}
    return (
        _templates()
        .get_template("page.html")
        .render(
            report=findings,
            spec=spec,
            plots=plots,
            by_name=_by_name,
            graph=graph if len(graph.nodes) <= MOST_PLOTTED else None,
            meaning=lambda status: plain_meaning(status.assumption, settings[status.target]),
            hashes={path: _digest(path) for sample in findings.samples for path in sample.files},
            spec_hash=hashlib.sha256(spec.syntax.source.text.encode(errors="replace")).hexdigest(),
            versions={
                "Python": platform.python_version(),
                **{
                    name: version(name)
                    for name in ("shiftspec", "numpy", "scipy", "highspy", "duckdb", "pyarrow")
                },
            },
        )
    )
