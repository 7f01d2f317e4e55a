"""Findings as the JSON that users store. Fields may be added; none may change its meaning."""

import math
from collections.abc import Mapping
from typing import Any

import attrs

from shiftspec.findings import Answer, Findings, Refuted
from shiftspec.language.diagnostics import Diagnostic

VERSION = "0.1.0"
CLAIM_FIELDS = (
    "name",
    "target",
    "group",
    "verdict",
    "outcome",
    "value",
    "exact",
    "bounds",
    "sharp",
    "interval",
    "gap",
    "effective_n",
    "estimator",
    "alternatives",
    "uses",
    "conditions",
    "repairs",
    "tipping_points",
    "worlds",
    "reason",
    "gap_regions",
    "error_floor",
    "covered",
    "source",
    "thresholds",
    "estimator_reason",
    "notes",
    "target_information",
    "adapted_by",
    "labels_needed",
    "backtest",
    "change",
    "monitor",
)


def plain(value: Any) -> Any:
    if attrs.has(type(value)):
        return plain(attrs.asdict(value, recurse=False))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return (float(value) if math.isfinite(value) else None) if isinstance(value, float) else value


def _claim(answer: Answer) -> dict[str, Any]:
    why, finding = answer.reasoning, answer.finding
    conflict = (
        [{"line": span.line, "column": span.column, "text": span.text} for span in finding.conflict]
        if isinstance(finding, Refuted)
        else []
    )
    return {
        **{name: getattr(answer, name) for name in CLAIM_FIELDS},
        "text": answer.claim.text,
        "formulas": why.formulas,
        "derivation": why.steps,
        "shift": why.shift or None,
        "conflict": conflict,
    }


def flat_record(answer: Answer) -> dict[str, Any]:
    (lower, upper), (low, high) = answer.bounds or (None, None), answer.interval or (None, None)
    fields = {
        name: getattr(answer, name)
        for name in (
            "name",
            "target",
            "group",
            "verdict",
            "outcome",
            "value",
            "gap",
            "effective_n",
            "estimator",
        )
    }
    return {
        **fields,
        "source": answer.source and answer.source.value,
        "bound_low": lower,
        "bound_high": upper,
        "interval_low": low,
        "interval_high": high,
        "uses": ", ".join(answer.uses),
    }


def _diagnostic(diagnostic: Diagnostic) -> dict[str, Any]:
    return {
        name: getattr(diagnostic, name) for name in ("severity", "code", "message", "line", "column", "hint")
    }


def record_of(findings: Findings) -> dict[str, Any]:
    record: dict[str, Any] = plain(
        {
            "format": findings.format,
            "spec": findings.spec,
            "version": VERSION,
            "confidence": findings.resolved and findings.resolved.confidence,
            "assumptions": [
                {
                    "name": s.name,
                    "target": s.target,
                    "status": s.status,
                    "group": s.group,
                    "detail": s.detail,
                    "because": s.assumption.reason,
                }
                for s in findings.assumptions
            ],
            "claims": [_claim(answer) for answer in findings.claims],
            "samples": findings.samples,
            "shifts": findings.shifts,
            "diagnostics": [_diagnostic(diagnostic) for diagnostic in findings.diagnostics],
        }
    )
    return record
