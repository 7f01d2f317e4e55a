"""Findings as text, JSON, diagrams and pages."""

import json
from typing import Any

from attrs import astuple

from shiftspec.findings import Findings
from shiftspec.report.records import flat_record, record_of
from shiftspec.report.text import text_of


class Report(Findings):
    """The findings, with the ways to show them."""

    @classmethod
    def of(cls, findings: Findings) -> "Report":
        return cls(*astuple(findings, recurse=False))

    def to_dict(self) -> dict[str, Any]:
        return record_of(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def to_html(self) -> str:
        """The whole page. Its curves need `run(..., profiles=True)`."""
        from shiftspec.report.page import page_of

        return page_of(self)

    def to_frame(self) -> Any:
        """A pandas table with one row for each answer."""
        import pandas

        return pandas.DataFrame([flat_record(answer) for answer in self.claims])

    def _repr_html_(self) -> str:
        from shiftspec.report.page import summary_of

        return summary_of(self)

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [*map(str, self.diagnostics), text_of(self)]))
