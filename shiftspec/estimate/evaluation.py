"""A route to an estimate: a value or bounds, with an interval."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.execution import Executor, Fit
from shiftspec.estimate.extremes import Point, extreme, is_a_ratio
from shiftspec.estimate.intervals import Spread, level_for, spread_of
from shiftspec.estimate.registry import Choice, PluginFault, declines
from shiftspec.estimate.unbounded import runs_away, suited_to
from shiftspec.estimate.unseen_rows import over_outcomes, unseen_classes
from shiftspec.findings import Ends
from shiftspec.identify.planner import Route
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Curve, Expr, Mean, Term
from shiftspec.law.borrowing import Uncovered
from shiftspec.law.rows import Array
from shiftspec.law.sample import Only, Worlds, rows_meeting
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import is_kinked
from shiftspec.plan import Plan, Setting
from shiftspec.plugin import Unreachable

STRAY_ERROR = 0.6  # how wrong an extrapolation is taken to be, in standard deviations of the outcome's part
STRAY_CHANCE, MOST_SWING = 0.27, 3  # or in the chance of an outcome, up to so many times as much
FRAGILE = (
    "One extreme row makes over a third of the variance. The interval allows for a heavy tail, but no sample "
    "can rule out a heavier one."
)
NO_CLASS = "The average leaves out each class that has no rows. The interval allows that it may only be rare."
MOSTLY_FRINGE, SOME_FRINGE = 0.4, 0.15
NO_ESTIMATE = Undefined, Uncovered, Unreachable, PluginFault  # none may spoil a claim from a figure beside it


def share_of(fit: Fit, mask: Array, conditions: Sequence[Expr]) -> tuple[float, float]:
    """The part of a claim's rows that a mask covers, and the part of all rows that are the claim's."""
    assert fit.parts is not None and fit.rows is not None
    if not mask.any():
        return 0.0, 1.0
    inside = fit.rows.rows.mask(condition for condition in conditions if fit.rows.rows.has(condition))
    whole = fit.parts.whole
    mass = float(whole.weight[whole.rows.mask(c for c in conditions if whole.rows.has(c))].sum())
    return float(fit.rows.weight[inside & mask].sum()) / (mass or 1), mass / float(whole.weight.sum())


@frozen(eq=False, slots=False)
class Estimate:
    quantity: Expr
    fits: Mapping[Term, Fit]
    conditions: Sequence[Expr]
    setting: Setting
    replicates: "Sequence[Estimate]" = ()
    overrides: Mapping[Fit, Worlds] | None = None

    @cached_property
    def worlds(self) -> dict[Term, Worlds]:
        worlds = {term: (self.overrides or {}).get(fit, fit.worlds) for term, fit in self.fits.items()}
        return suited_to(self.quantity, worlds)

    @property
    def distinct_fits(self) -> list[Fit]:
        return list(dict.fromkeys(self.fits.values()))

    @property
    def main(self) -> Fit:
        return self.fits[
            max(self.fits, key=lambda term: (term.role, self.fits[term].choice.name != "direct"))
        ]

    @cached_property
    def points(self) -> dict[int, Point]:
        return {}

    def point(self, side: int) -> Point:
        fixed = all(isinstance(worlds, Only) for worlds in self.worlds.values())
        side = 0 if fixed else side
        if side not in self.points:
            centre = Point(self.quantity, {term: worlds.centre for term, worlds in self.worlds.items()})
            self.points[side] = centre if fixed else extreme(self.quantity, self.worlds, 2 * side - 1)
        return self.points[side]

    @cached_property
    def endless(self) -> dict[int, bool]:
        return {}

    def is_endless(self, side: int) -> bool:
        if side not in self.endless:
            self.endless[side] = runs_away(self.point(side), self.worlds, 2 * side - 1)
        return self.endless[side]

    def end(self, side: int) -> float:
        low, high = map(float, limits(self.quantity))
        return (low, high)[side] if self.is_endless(side) else min(max(self.point(side).value, low), high)

    @cached_property
    def bounds(self) -> Ends:
        return self.end(0), self.end(1)

    @property
    def is_point(self) -> bool:
        width = max(self.point(1).value - self.point(0).value, self.bounds[1] - self.bounds[0])
        return width <= 1e-12 * min(self.point(0).size, 1)

    @property
    def sharp(self) -> bool | None:
        """None: the search for extremes is thorough, but it is not a proof."""
        # Two sets of laws can rest on the same blanks, which are then filled in twice.
        loose = {worlds for worlds in self.worlds.values() if not isinstance(worlds, Only)}
        if len(loose) > 1 or is_kinked(self.quantity) or not all(fit.is_sharp for fit in self.distinct_fits):
            return False
        is_auroc = isinstance(self.quantity, Curve) and self.quantity.name == "auroc"
        return is_auroc or is_a_ratio(self.quantity) or None

    @cached_property
    def gap(self) -> float | None:
        shares = [share_of(fit, fit.gap.mask, self.conditions)[0] for fit in self.distinct_fits if fit.gap]
        return max(shares, default=None)

    def stray_variance(self, point: Point) -> float:
        """Where a model is sure, rows hardly differ, yet a loss may swing far with an extrapolated chance."""
        total = 0.0
        for fit in self.distinct_fits:
            strays, subgroup = share_of(fit, fit.gap.strays, self.conditions) if fit.gap else (0, 0)
            if not strays or fit.gap is None or fit.rows is None:
                continue
            own = [term for term in self.fits if self.fits[term] is fit]
            rows, slopes = fit.rows.rows.take(fit.gap.strays), point.measured.sensitivities()
            spread = sum(
                max(float(law.rows.weight @ gradient**2 * law.rows.weight.sum()), 0)
                for law, gradient in point.gradients().items()
                if any(point.laws[term] is law for term in own)
            )
            swing = sum(
                slopes[term] * (ends[1] - ends[0])
                for term in own
                if isinstance(term, Mean)
                and term in point.measured.values
                and all(map(rows.has, term.given))
                and (ends := over_outcomes(term, rows, self.setting.outcomes))
            )
            usual = STRAY_ERROR * math.sqrt(subgroup * spread)
            total += (strays * min(max(usual, STRAY_CHANCE * abs(swing)), MOST_SWING * usual)) ** 2
        return total

    @cached_property
    def spreads(self) -> dict[Point, Spread]:
        return {}

    def spread(self, side: int) -> Spread:
        point = self.point(side)
        if point not in self.spreads:
            found = spread_of(point, self.stray_variance(point), self.setting.outcomes)
            if self.replicates:
                values = np.array([replicate.point(side).value for replicate in self.replicates])
                found = evolve(
                    found,
                    variance=float(values.var() * (len(values) - 1)) + self.stray_variance(point),
                    freedom=len(values) - 1,
                )
                found = (
                    evolve(found, steps=(found.steps[0] / 2, found.steps[1] / 2))
                    if found.variance > 1e-24
                    else found
                )
            self.spreads[point] = found
        return self.spreads[point]

    def limit(self, side: int, level: float) -> float:
        return self.end(side) if self.is_endless(side) else self.spread(side).limit(side, level)

    @cached_property
    def interval(self) -> Ends:
        errors = [math.sqrt(self.spread(side).variance) for side in (0, 1) if not self.is_endless(side)]
        level = level_for(
            self.setting.spec.confidence, self.bounds[1] - self.bounds[0], max(errors, default=0)
        )
        return self.limit(0, level), self.limit(1, level)

    @property
    def effective_n(self) -> float | None:
        term = next(term for term, fit in self.fits.items() if fit is self.main)
        rows = rows_meeting(self.point(0).laws[term], tuple(self.conditions), by_cluster=True)
        return rows if rows < math.inf else None

    @property
    def notes(self) -> list[str]:
        notes = dict.fromkeys(note for law in self.point(0).laws.values() for note in law.notes)
        lacks_a_class = any(unseen_classes(self.point(0)))
        return [
            *notes,
            *[FRAGILE] * (self.is_point and self.spread(0).is_fragile),
            *[NO_CLASS] * lacks_a_class,
        ]

    def covered(self) -> "Estimate | None":
        """The same quantity among the rows outside the gap."""
        if any(fit.covered is None for fit in self.distinct_fits):
            return None
        laws: dict[Fit, Worlds] = {
            fit: Only(fit.covered)
            for fit in self.distinct_fits
            if fit.gap and fit.gap.mask.any() and fit.covered
        }
        return evolve(
            self,
            overrides=laws,
            replicates=[found for replicate in self.replicates if (found := replicate.covered())],
        )


def _leans_on_fringe(fit: Fit, conditions: Sequence[Expr]) -> bool:
    """Rows that are too few to matter in the whole target can be much of a subgroup."""
    if fit.gap is None or fit.rows is None:
        return False
    part, subgroup = share_of(fit, fit.gap.fringe, conditions)
    enough = SOME_FRINGE if part * subgroup * fit.rows.size > 2.5 else MOSTLY_FRINGE
    return part > max(enough, 2 * share_of(fit, fit.gap.fringe, ())[0])


class Refusal(Exception):
    """The estimator that a claim asks for does not fit its plan."""


def estimate(
    executor: Executor,
    route: Route,
    conditions: Sequence[Expr],
    choice: Choice | None = None,
    patch: Plan | None = None,
) -> Estimate:
    """A named estimator takes the plans that need one; what one sample shows directly needs none."""
    plans = route.distinct_plans
    reasons = {
        plan: declines(choice.name, choice.estimator, executor.prepared(plan)[0]) if choice else ""
        for plan in plans
    }
    if choice and all(reason is not None for reason in reasons.values()):
        raise Refusal(reasons[max(plans, key=lambda plan: plan.role)])

    def on(executor: Executor, fringes: Mapping[object, bool]) -> dict[object, Fit]:
        return {
            plan: executor.fit(
                plan,
                choice if reasons[plan] is None else None,
                fringes.get(plan, False),
                patch if plan.role == "target" else None,
            )
            for plan in plans
        }

    fits = on(executor, {})
    fringes = {plan: bool(conditions) and _leans_on_fringe(fit, conditions) for plan, fit in fits.items()}

    def made(executor: Executor, replicates: Sequence[Estimate] = ()) -> Estimate:
        fits = on(executor, fringes)
        return Estimate(
            route.quantity,
            {term: fits[plan] for term, plan in route.plans.items()},
            conditions,
            executor.setting,
            replicates,
        )

    return made(
        executor,
        []
        if all(fit.has_gradient for fit in fits.values())
        else [made(replicate) for replicate in executor.replicates],
    )
