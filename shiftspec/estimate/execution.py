"""Carrying out a plan: set the gaps aside, hand the rest to an estimator, and put the parts back together."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.calling import SamplesOf, as_lender, checked_law
from shiftspec.estimate.completions import Completions, as_they_are, with_unknowns
from shiftspec.estimate.partition import Partition, partition
from shiftspec.estimate.registry import Choice, PluginFault, Registry
from shiftspec.estimate.reshaping import (
    borrowing_sites,
    has_sharp_bounds,
    last_factor,
    simplified,
    unmixed_last,
    widened,
    without_slack,
)
from shiftspec.estimate.support import SEED, Gap
from shiftspec.language.expr import Expr, Role, base_variables
from shiftspec.language.printing import show
from shiftspec.language.spec import Slack
from shiftspec.law.borrowing import Uncovered, Unsupported
from shiftspec.law.joining import can_join, joined
from shiftspec.law.sample import Law, Mixture, Only, Sample, Worlds, normalised
from shiftspec.law.unseen import is_unknown
from shiftspec.plan import Plan, Reweight, Setting, Step, Take, Unmix, shaped_a_model
from shiftspec.plugin import Unreachable

if TYPE_CHECKING:
    from shiftspec.identify.stated import StatedFactor

FOLDS = 20


@frozen(eq=False)
class Fit:
    worlds: Worlds
    choice: Choice
    vary: Callable[[Slack], Worlds] | None = None  # the same, with this slack in the last borrowed factor
    covered: Law | None = None
    parts: Partition | None = None
    has_gradient: bool = True
    is_sharp: bool = True

    @property
    def best_guess(self) -> Law | None:
        """The one law, or else that of the covered part with no slack."""
        return self.worlds.centre if isinstance(self.worlds, Only) else self.covered

    @property
    def gap(self) -> Gap | None:
        return self.parts.gap if self.parts else None

    @property
    def rows(self) -> Sample | None:
        """The sample that `gap` is a part of."""
        return self.parts.rest if self.parts else None


class Executor:
    def __init__(
        self,
        setting: Setting,
        samples: Mapping[str, Sample],
        registry: Registry,
        tests: Sequence[Expr],
        parent: "Executor | None" = None,
    ) -> None:
        self.setting, self.drawn, self.registry = setting, samples, registry
        self.tests, self.parent = tuple(tests), parent
        self.blank = {seen.name: seen.blank for seen in setting.observations}
        self.fits: dict[object, Fit | Exception] = {}
        self.views: dict[object, Sample] = {}
        self.partitions: dict[object, Partition] = {}
        self.laws: dict[object, Law | None] = {}

    @cached_property
    def samples(self) -> Mapping[str, Sample]:
        if self.parent or not self.setting.states_numbers:
            return self.drawn
        from shiftspec.estimate.stated_samples import stated_samples

        return {**stated_samples(self.setting), **self.drawn}

    @cached_property
    def ranges(self) -> "Mapping[object, StatedFactor]":
        if not self.setting.states_numbers:
            return {}
        from shiftspec.identify.stated import stated_factors

        return {
            table.observation.name: table
            for table in stated_factors(self.setting)
            if table.observation.is_range
        }

    @cached_property
    def replicates(self) -> "list[Executor]":
        """Each without one group of rows, for estimators that give no gradient."""
        parts = zip(*(sample.without_each_fold(FOLDS, SEED) for sample in self.drawn.values()), strict=True)
        return [
            Executor(
                self.setting,
                {**self.samples, **dict(zip(self.drawn, own, strict=True))},
                self.registry,
                self.tests,
                self,
            )
            for own in parts
        ]

    def sample_for(self, step: Take | Reweight) -> Sample:
        if isinstance(step, Reweight):
            return self.samples[step.sample]
        if isinstance(step.origin, Plan):
            if step.origin not in self.views:
                self.views[step.origin] = as_lender(SamplesOf(self).law(evolve(step.origin, lends=True)))
            return self.views[step.origin]
        if len(names := self.able_to_lend(step)) > 1:
            if names not in self.views:
                self.views[names] = joined([self.samples[name] for name in names])
            return self.views[names]
        blank = set(self.blank.get(step.origin, ())) - set(step.complete)
        derived = tuple(e for e in (*step.factor.variables, *step.keep) if blank & set(base_variables([e])))
        key = step.origin, step.complete, derived
        if key not in self.views:
            sample = self.samples[step.origin]
            if step.complete:
                sample = sample.subset(~sample.rows.blank_in(step.complete))
            self.views[key] = with_unknowns(sample, derived, blank)
        return self.views[key]

    def able_to_lend(self, step: Take) -> tuple[str, ...]:
        """Samples that were selected in different ways agree on a factor that is given all of those ways."""
        able = {
            seen.name: set(seen.variables)
            for seen in self.setting.observations
            if seen.role == step.role
            and seen.name in self.drawn
            and not (seen.blank or shaped_a_model(self.setting.spec, seen))
            and can_join(self.drawn[seen.name], self.drawn.values())
            and set(seen.selected_on) <= set(step.factor.given)
        }
        own = able.get(step.origin) if step.assumption and isinstance(step.origin, str) else None
        return tuple(name for name, shown in able.items() if own and own <= shown)

    def lender(self, step: Take) -> Sample:
        """Rows outside an assumption's `where` say nothing about the target."""
        sample = self.sample_for(step)
        if step.where is None:
            return sample
        if not sample.rows.mask([step.where]).any():
            raise Uncovered(f"{sample.name} has no rows where {show(step.where)}")
        return self.views.setdefault((sample, step.where), sample.subset(sample.rows.mask([step.where])))

    def choose(self, plan: Plan) -> Choice:
        donor = self.sample_for(plan.borrowed) if plan.borrowed else None
        choice = self.registry.default_for(plan, np.inf if donor is None or donor.exact else donor.size)
        if choice is None:
            raise Unsupported("no installed estimator can carry out its plan")
        return choice

    def prepared(self, plan: Plan) -> tuple[Plan, bool]:
        return simplified(unmixed_last(widened(plan, self.tests)))

    def fit(
        self, plan: Plan, choice: Choice | None = None, with_fringe: bool = False, patch: Plan | None = None
    ) -> Fit:
        """`patch` is another plan, for the rows that lie in this one's gap."""
        if any(isinstance(step, Take) and step.origin in self.ranges for step in plan.every_step()):
            return self.over_a_range(plan, choice, with_fringe)
        plan, is_whole = self.prepared(plan)
        last, found = last_factor(plan), self.plain_fit(without_slack(plan), choice, with_fringe, patch)
        if not isinstance(last, Take) or last.slack is None:
            return found
        if found.vary is None:
            raise Unsupported(f"`{found.choice.name}` cannot turn slack in this factor into bounds")
        return evolve(found, worlds=found.vary(last.slack), is_sharp=is_whole and has_sharp_bounds(plan))

    def over_a_range(self, plan: Plan, choice: Choice | None, with_fringe: bool) -> Fit:
        """The first factor is stated as a range: fit one law in it, and let that margin vary."""
        from shiftspec.estimate.stated_samples import StatedRange

        ranged = [s for s in plan.every_step() if isinstance(s, Take) and s.origin in self.ranges]
        if ranged == [plan.steps[0]] and not plan.has_slack and len(plan.steps) <= 2:
            table = self.ranges[ranged[0].origin]
            plan = self.prepared(evolve(plan, keep=tuple(dict.fromkeys([*plan.keep, *table.rows.columns]))))[
                0
            ]
            if isinstance((found := self.plain_fit(plan, choice, with_fringe)).worlds, Only):
                is_sharp = not any(domain.is_counted for domain in self.setting.domains)
                return evolve(
                    found, worlds=StatedRange(found.worlds.centre, table), vary=None, is_sharp=is_sharp
                )
        raise Unsupported("facts given as ranges are for the linear program here")

    def plain_fit(
        self, plan: Plan, choice: Choice | None, with_fringe: bool, patch: Plan | None = None
    ) -> Fit:
        key = plan, choice and (choice.name, repr(choice.estimator)), with_fringe, patch
        if key not in self.fits:
            try:
                self.fits[key] = self.assemble(plan, choice or self.choose(plan), with_fringe, patch)
            except (Uncovered, Unreachable, PluginFault) as error:
                self.fits[key] = error
        if isinstance(found := self.fits[key], Exception):
            raise found
        return found

    def partition_for(
        self, first: Take, sites: Sequence[tuple[Take, tuple[Expr, ...]]], hidden: tuple[Expr, ...]
    ) -> Partition:
        rows = self.sample_for(first)
        key = rows, hidden, *((step.origin, step.complete, step.where, given) for step, given in sites)
        if key not in self.partitions:
            self.partitions[key] = (
                self.parent.partition_for(first, sites, hidden).within(rows)
                if self.parent
                else partition(rows, [(step, given, self.lender(step)) for step, given in sites], hidden)
            )
        return self.partitions[key]

    def check_steps(self, plan: Plan, lending: Collection[Step]) -> None:
        for step in (step for step in plan.every_step() if isinstance(step, Take)):
            if step.slack or (step.where is not None and step not in lending):
                raise Unsupported("slack, or a `where`, in an early factor is for the linear program")
            blank = set(self.blank.get(step.origin, ())) if isinstance(step.origin, str) else set()
            if blank & set(base_variables(step.factor.given)) - set(step.complete):
                raise Uncovered(f"what {step.factor.written()} is conditioned on is blank in some rows")

    def patched(self, gap: Sample, patch: Plan, keep: Sequence[Expr]) -> Worlds:
        if patch.borrowed and getattr(patch.steps[0], "origin", None) == gap.name:
            worlds = (
                Executor(self.setting, {**self.drawn, gap.name: gap}, self.registry, self.tests)
                .fit(patch)
                .worlds
            )
            if isinstance(worlds, Only) and all(map(worlds.centre.rows.has, keep)):
                lender = self.sample_for(patch.borrowed).name
                note = f"In the gap, {patch.borrowed.factor.written()} is taken from the rows of {lender}."
                return Only(evolve(normalised(worlds.centre), notes=(*worlds.centre.notes, note)))
        raise Unsupported("that plan does not fill this one's gap")

    def assemble(self, plan: Plan, choice: Choice, with_fringe: bool, patch: Plan | None) -> Fit:
        first, sites = borrowing_sites(plan) or (None, [])
        self.check_steps(plan, dict(sites))
        shown: dict[Step, Sample] = {step: self.lender(step) for step, _ in sites}
        parts, others = None, list[tuple[Sample, Worlds]]()
        if first is not None and sites:
            parts = self.partition_for(first, sites, getattr(plan.steps[0], "hidden", ()))
            parts = parts.with_fringe if with_fringe else parts
            others = [
                (rows, self.as_they_are(rows, plan.keep)) for rows in (parts.known, parts.outside) if rows
            ]
            if patch and parts.outside:
                others[-1] = parts.outside, self.patched(parts.outside, patch, plan.keep)
            shown |= {first: parts.covered} if parts.covered else {}
        covered = parts and parts.covered
        law = checked_law(choice, plan, SamplesOf(self, shown)) if covered or not parts else None
        has_gradient = law is None or law.pullback is not None
        inner = law and (law if has_gradient else evolve(law, pullback=lambda gradient, influence: None))

        def worlds(slack: Slack | None) -> Worlds:
            main = None if inner is None else inner.vary(slack) if slack and inner.vary else Only(inner)
            if others:
                main = Only(normalised(inner)) if inner and isinstance(main, Only) else main
                mixed = [*([(covered, main)] if covered and main else []), *others]
                main = Mixture(mixed, plan.keep)
                main = Only(main.centre) if all(isinstance(part, Only) for _, part in mixed) else main
            assert main is not None
            moves_anywhere = slack is not None and slack.kind == "tv"
            unknown = [
                expr
                for expr in plan.keep
                if (self.may_be_unknown(expr, plan) or (moves_anywhere and expr.type.kind == "real"))
                and is_unknown(expr, main.centre.rows[expr]).any()
            ]
            return self.completed(main, unknown, plan.role)

        return Fit(
            worlds(None), choice, worlds if inner is None or inner.vary else None, inner, parts, has_gradient
        )

    def completed(self, worlds: Worlds, unknown: Sequence[Expr], role: Role) -> Worlds:
        lines = (line for domain in self.setting.domains if domain.role == role for line in domain.supports)
        supports = [line.condition for line in lines if worlds.centre.rows.has(line.condition)]
        return Completions(worlds, unknown, supports) if unknown else worlds

    def may_be_unknown(self, expr: Expr, plan: Plan) -> bool:
        """A blank covariate is a value like any other, and so is the output of a model that abstains."""
        first = plan.steps[0]
        lent = [
            *(first.hidden if isinstance(first, Unmix) else ()),
            *(e for step in plan.steps[1:] for e in step.factor.of),
        ]
        sites = borrowing_sites(plan)
        is_absent = bool(sites and sites[1] and not self.sample_for(sites[0]).rows.has(expr))
        doubtful = {*base_variables(lent), *(v for blank in self.blank.values() for v in blank)}
        return is_absent or not doubtful.isdisjoint(base_variables([expr]))

    def as_they_are(self, sample: Sample, keep: Sequence[Expr]) -> Only:
        return as_they_are(sample, keep, self.blank.get(sample.name, ()), self.tests)
