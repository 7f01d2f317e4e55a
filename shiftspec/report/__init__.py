"""Findings as text, JSON, diagrams and pages."""

import json
from typing import Any

from attrs import astuple

from shiftspec.findings import Findings
from shiftspec.report.records import record_of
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

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [*map(str, self.diagnostics), text_of(self)]))
