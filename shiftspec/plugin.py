"""The contract for estimators: all that a plugin may import from shiftspec.

An estimator says which plans it can carry out, and returns the law that a plan describes as weighted rows.
Metrics, subgroups, support gaps and intervals are the core's work.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import pluggy
from attrs import frozen

from shiftspec.language.expr import Const, Expr, Role, Variable, base_variables, equals, op
from shiftspec.language.printing import show, show_all
from shiftspec.language.spec import Factor, Slack
from shiftspec.law import quantiles
from shiftspec.law.borrowing import (
    MOST_OUTCOMES,
    Augmented,
    Conditional,
    Uncovered,
    Unsupported,
    outcomes_of,
    unsigned,
)
from shiftspec.law.cells import condensed
from shiftspec.law.matching import matched
from shiftspec.law.rows import (
    Array,
    Rows,
    crossed,
    every_combination,
    first_of_each,
    merged,
    share,
    shared_groups,
    softmax,
    tilt_design,
    weighted_quantiles,
)
from shiftspec.law.sample import Evidence, Influence, Law, Sample, Worlds, normalised, with_unmatched
from shiftspec.law.simplex import on_simplex, share_solver
from shiftspec.law.slack import Moments, Reweighting
from shiftspec.law.tilts import exponential_ratio, ratio_for_means, whitening
from shiftspec.law.unseen import padded
from shiftspec.learn.calibration import basis_for, calibrated
from shiftspec.learn.encoding import Encoder
from shiftspec.learn.fitting import Predictor, as_sample, classify, density_ratio, discriminate, regress
from shiftspec.plan import Equation, Plan, Reweight, Step, Take, Unmix

hookimpl = pluggy.HookimplMarker("shiftspec")
hookspec = pluggy.HookspecMarker("shiftspec")


class Unreachable(Exception):
    """No law of the form that the plan assumes fits the samples: its assumptions are refuted."""


@frozen(eq=False)
class StatedMeans:
    """The target's means of the columns of `tilt_design` after the first."""

    values: Array
    counts: Array  # the rows that each was counted on; infinite if it is exact
    rounding: Array  # for each rounded figure in the spec, how far it could move the means


class Samples(Protocol):
    @property
    def confidence(self) -> float: ...

    def __getitem__(self, step: Take | Reweight) -> Sample:
        """The rows that a step reads. Rows in a support gap have already been set aside."""

    def law(self, plan: Plan) -> Law:
        """Carry out a smaller plan, by the default estimator for it."""

    def gap_regions(self, law: Law, donor: Sample, among: Sequence[Expr]) -> Sequence[str]:
        """The values of some variables at which a law has mass, and a donor has no rows."""

    def stated_means(self, step: Reweight) -> StatedMeans: ...

    def known_ratio(self, step: Take, column: str | None) -> Array | None:
        """The density ratio at a step's rows, from a variable of that name or else from the spec's
        known laws.
        """


@frozen
class Tally:
    """In one domain, `share` of the `count` rows that meet `given` also meet `event`."""

    role: Role
    event: tuple[Expr, ...]
    given: tuple[Expr, ...]
    share: float
    count: float


class Estimator(Protocol):
    """Its constructor's parameters are the options of `using NAME(option = value)`."""

    def declines(self, plan: Plan) -> str | None:
        """Why it cannot carry out this plan, or None if it can."""

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law | Sequence[Tally]:
        """Rows that have every column of `plan.keep`. For a `partial` plan, tallies for the core to solve."""


class Hooks:
    @hookspec
    def shiftspec_estimators(self) -> Mapping[str, type[Estimator]]:
        """The estimators that a plugin offers, by name."""
        raise NotImplementedError


__all__ = [
    "MOST_OUTCOMES",
    "Array",
    "Augmented",
    "Conditional",
    "Const",
    "Encoder",
    "Equation",
    "Estimator",
    "Evidence",
    "Expr",
    "Factor",
    "Influence",
    "Law",
    "Moments",
    "Plan",
    "Predictor",
    "Reweight",
    "Reweighting",
    "Rows",
    "Sample",
    "Samples",
    "Slack",
    "StatedMeans",
    "Step",
    "Take",
    "Tally",
    "Uncovered",
    "Unmix",
    "Unreachable",
    "Unsupported",
    "Variable",
    "Worlds",
    "as_sample",
    "base_variables",
    "basis_for",
    "calibrated",
    "classify",
    "condensed",
    "crossed",
    "density_ratio",
    "discriminate",
    "equals",
    "every_combination",
    "exponential_ratio",
    "first_of_each",
    "hookimpl",
    "matched",
    "merged",
    "normalised",
    "on_simplex",
    "op",
    "outcomes_of",
    "padded",
    "quantiles",
    "ratio_for_means",
    "regress",
    "share",
    "share_solver",
    "shared_groups",
    "show",
    "show_all",
    "softmax",
    "tilt_design",
    "unsigned",
    "weighted_quantiles",
    "whitening",
    "with_unmatched",
]
