"""What we found out.

Each kind of verdict holds its own evidence; `Answer` shows them all under one set of names.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from attrs import field, frozen

from shiftspec.language.diagnostics import Diagnostic, Span
from shiftspec.language.expr import Metric, Number
from shiftspec.language.spec import Assumption, Claim, Requirement, Spec

Outcome: TypeAlias = Literal["holds", "fails", "open"]
Ends: TypeAlias = tuple[float, float]
FORMAT = 1


@frozen
class Cell:
    at: Mapping[str, Any]
    p: float


@frozen
class WorldTable:
    value: float
    source: tuple[Cell, ...]
    target: tuple[Cell, ...]


@frozen
class Repair:
    kind: Literal["label", "record", "look up", "assume"]
    line: str
    place: str  # the block that the line goes in, if any
    meaning: str

    def __str__(self) -> str:
        return f"{self.line}  # {f'in {self.place}: ' if self.place else ''}{self.meaning}"


@frozen
class Reasoning:
    """Why a claim has the value, or the range, that it has."""

    uses: tuple[Assumption, ...] = ()
    conditions: tuple[str, ...] = ()
    formulas: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    shift: str = ""  # its usual name, where it has one


@frozen
class Alternative:
    uses: tuple[str, ...]
    value: float | None = None
    interval: Ends | None = None


@frozen
class Identified:
    name: ClassVar[str] = "identified"
    reasoning: Reasoning
    value: Number | None = None
    alternatives: tuple[Alternative, ...] = ()


@frozen
class Bounded:
    name: ClassVar[str] = "bounded"
    cause: str
    reasoning: Reasoning = Reasoning()
    bounds: Ends | None = None
    sharp: bool | None = None
    worlds: tuple[WorldTable, ...] = ()
    repairs: tuple[Repair, ...] = ()
    shown: tuple[str, ...] = ()  # the variables that the worlds are best compared on


@frozen
class Impossible(Bounded):
    name: ClassVar[str] = "impossible"


@frozen
class Refuted:
    name: ClassVar[str] = "refuted"
    why: str
    conflict: tuple[Span, ...]
    assumptions: tuple[Assumption, ...]
    reconciliations: tuple[str, ...] = ()  # lines with the least slack that fits


@frozen
class Undecided:
    name: ClassVar[str] = "undecided"
    why: str


Verdict: TypeAlias = Identified | Bounded | Refuted | Undecided


@frozen
class Figure:
    value: float
    interval: Ends | None = None


@frozen
class Yardstick:
    """A slack that the user's own data shows."""

    source: str
    size: float


@frozen
class TippingPoint:
    assumption: str
    within: Literal["ratio", "odds", "tv"]
    at: float | None  # None: no slack in this assumption undoes the claim
    curve: tuple[tuple[float, float, float], ...] = ()  # a slack, and the interval under it
    yardsticks: tuple[Yardstick, ...] = ()  # largest first

    @property
    def is_exceeded(self) -> bool:
        return self.at is not None and any(yardstick.size >= self.at for yardstick in self.yardsticks)


@frozen
class LabelAdvice:
    labels: int | None  # None: no number of labels is likely to decide it
    among: Literal["gap", "target"]
    if_value: float  # the planning value


@frozen
class HeldOut:
    value: Any
    verdict: str
    interval: Ends | None
    actual: Figure

    @property
    def missed(self) -> bool:
        seen = self.actual.interval or (self.actual.value, self.actual.value)
        return self.interval is not None and (seen[0] > self.interval[1] or seen[1] < self.interval[0])


@frozen
class Change:
    """The target's figure less the source's, in three parts."""

    total: Figure
    mix: Figure
    conditional: Figure
    unseen: Figure | None


@frozen
class Monitor:
    """The labelled rows up to the end of one period."""

    rows: int
    sequence: Ends  # holds at every look at once
    alarm: str | None  # when the first alarm was raised, if one has been


@frozen
class Drift:
    variable: str
    distance: (
        float  # the largest difference in the share of any level or half-line; jointly, a classifier's AUROC
    )
    shift: float | None  # of the mean, in the source's standard deviations
    changed: bool


@frozen
class Comparison:
    """What differs between the source's rows and a target's."""

    target: str
    group: Mapping[str, Any]
    variables: tuple[Drift, ...]
    jointly: Drift | None
    slopes: Mapping[str, tuple[Figure, Figure]] = field(factory=dict)  # in the source and in the target


@frozen
class Answer:
    claim: Claim = field(repr=False)
    target: str
    group: Mapping[str, Any]
    finding: Verdict = field(repr=False)
    outcome: Outcome | None = None
    interval: Ends | None = None
    gap: float | None = None
    gap_regions: tuple[str, ...] = ()
    covered: Figure | None = None  # the estimate outside the gap
    source: Figure | None = None
    effective_n: float | None = None
    estimator: str | None = None
    estimator_reason: str = ""
    thresholds: Mapping[str, float] = field(factory=dict)
    notes: tuple[str, ...] = ()
    tipping_points: tuple[TippingPoint, ...] = ()
    target_information: str = "none"  # or "stated facts", "unlabelled rows", "labels"
    adapted_by: tuple[
        str, ...
    ] = ()  # assumptions that shaped an adapted model, whatever its evaluation needs
    labels_needed: LabelAdvice | None = None
    backtest: tuple[HeldOut, ...] = ()
    change: Change | None = None
    monitor: Monitor | None = None

    @property
    def name(self) -> str:
        return self.claim.name

    @property
    def verdict(self) -> str:
        return self.finding.name

    @property
    def value(self) -> float | None:
        found = self.finding.value if isinstance(self.finding, Identified) else None
        return None if found is None else float(found)

    @property
    def exact(self) -> str | None:
        found = self.finding.value if isinstance(self.finding, Identified) else None
        return None if found is None or isinstance(found, float) else str(found)

    @property
    def bounds(self) -> Ends | None:
        return self.finding.bounds if isinstance(self.finding, Bounded) else None

    @property
    def sharp(self) -> bool | None:
        return self.finding.sharp if isinstance(self.finding, Bounded) else None

    @property
    def reasoning(self) -> Reasoning:
        if isinstance(self.finding, Identified | Bounded):
            return self.finding.reasoning
        return Reasoning(self.finding.assumptions if isinstance(self.finding, Refuted) else ())

    @property
    def uses(self) -> list[str]:
        return [assumption.name for assumption in self.reasoning.uses]

    @property
    def conditions(self) -> list[str]:
        return list(self.reasoning.conditions)

    @property
    def alternatives(self) -> list[Alternative]:
        return list(self.finding.alternatives) if isinstance(self.finding, Identified) else []

    @property
    def worlds(self) -> list[WorldTable]:
        return list(self.finding.worlds) if isinstance(self.finding, Bounded) else []

    @property
    def repairs(self) -> list[str]:
        if isinstance(self.finding, Refuted):
            return list(self.finding.reconciliations)
        return list(map(str, self.finding.repairs)) if isinstance(self.finding, Bounded) else []

    @property
    def error_floor(self) -> float | None:
        """Whatever a classifier says in a gap, one of two worlds makes it wrong there at least half the
        time.
        """
        subject = self.claim.subject
        counts_errors = (
            isinstance(subject, Metric)
            and subject.name in ("error", "accuracy")
            and "top" not in dict(subject.options)
        )
        return self.gap / 2 if self.gap and counts_errors and isinstance(self.finding, Bounded) else None

    @property
    def reason(self) -> str:
        match self.finding:
            case Bounded():
                return self.finding.cause
            case Refuted() | Undecided():
                return self.finding.why
        return ""


@frozen
class AssumptionStatus:
    assumption: Assumption = field(repr=False)
    target: str
    status: Literal["untested", "untestable", "not_rejected", "refuted"]
    detail: str = ""
    group: Mapping[str, Any] = field(factory=dict)  # the value of `each`

    @property
    def name(self) -> str:
        return self.assumption.name


@frozen
class SampleSummary:
    name: str
    rows: int
    files: tuple[str, ...] = ()
    clusters: int | None = None
    blanks: Mapping[str, int] = field(factory=dict)
    outcomes: Mapping[str, int] = field(factory=dict)  # rows with each value of a finite outcome


Points: TypeAlias = tuple[tuple[float, float], ...]


@frozen
class Histogram:
    variable: str
    labels: tuple[str, ...]
    source: tuple[float, ...]
    target: tuple[float, ...]
    gap: tuple[float, ...]  # the part of the target's bar that is in a gap


@frozen
class Profile:
    """The standard panel of one model in one target, for the report page."""

    model: str
    target: str
    panels: Mapping[str, tuple[Answer, ...]]
    curves: Mapping[str, Mapping[str, Points]]  # by kind, then by whose
    histograms: tuple[Histogram, ...]


@frozen
class Findings:
    spec: str
    claims: tuple[Answer, ...] = ()
    assumptions: tuple[AssumptionStatus, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    samples: tuple[SampleSummary, ...] = ()
    shifts: tuple[Comparison, ...] = ()
    profiles: tuple[Profile, ...] = field(default=(), repr=False)
    resolved: Spec | None = field(default=None, repr=False)
    format: int = FORMAT

    @property
    def exit_status(self) -> int:
        words = {word for answer in self.claims for word in (answer.verdict, answer.outcome)}
        if any(diagnostic.severity == "error" for diagnostic in self.diagnostics):
            return 2
        return 1 if words & {"fails", "refuted"} else 3 if words & {"open", "impossible", "undecided"} else 0


def outcome_of(requirement: Requirement, low: Number, high: Number) -> Outcome:
    """A claim holds, or fails, only if the whole range is on one side."""

    def beyond(a: Number, b: Number, strictly: bool) -> bool:
        tied = a == b or (
            any(isinstance(n, float) for n in (a, b)) and math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-13)
        )
        return (not strictly or abs(a) == math.inf) if tied else a > b

    strict = requirement.strict
    inside = beyond(low, requirement.low, strict) and beyond(requirement.high, high, strict)
    outside = (low < math.inf and beyond(low, requirement.high, not strict)) or (
        high > -math.inf and beyond(requirement.low, high, not strict)
    )
    is_dust = any(0 < math.fabs(end) <= 1e-13 for end in (low, high))
    is_just_off_zero = strict and is_dust and 0 in (requirement.low, requirement.high)
    if inside == outside or is_just_off_zero:
        return "open"
    return "holds" if inside != requirement.negated else "fails"
