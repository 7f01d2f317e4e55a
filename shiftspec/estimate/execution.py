"""Carrying out a plan: set the gaps aside, hand the rest to an estimator, and put the parts back together."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from attrs import evolve, field, frozen

from shiftspec.estimate.completions import Completions, is_unknown, unknown_column
from shiftspec.estimate.registry import Choice, PluginFault, Registry
from shiftspec.estimate.support import Gap, find_gap
from shiftspec.language.diagnostics import SpecError, fault
from shiftspec.language.expr import Expr, base_variables, op
from shiftspec.language.printing import show, show_all
from shiftspec.language.spec import Factor, Slack
from shiftspec.law.borrowing import Uncovered
from shiftspec.law.cells import condensed
from shiftspec.law.rows import UNKNOWN, Array, Rows, is_blank
from shiftspec.law.sample import Evidence, Influence, Law, Mixture, Only, Sample, Worlds, normalised
from shiftspec.learn.fitting import as_sample
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Plan, Reweight, Setting, Step, Take, Unmix
from shiftspec.plugin import StatedMeans, Tally, Unreachable

if TYPE_CHECKING:
    from shiftspec.identify.stated import StatedFactor

SEED = 0
FOLDS = 20


class Unsupported(Uncovered):
    """The fault is ours, not the data's."""


@frozen(eq=False)
class Fit:
    worlds: Worlds
    choice: Choice
    vary: Callable[[Slack], Worlds] | None = None  # the same, with this slack in the last borrowed factor
    covered: Law | None = None
    rows: Sample | None = None  # the sample that `gap` is a part of
    gap: Gap | None = None
    among: Sample | None = None  # all the rows that the plan starts from, of which `rows` must borrow
    has_gradient: bool = True
    is_sharp: bool = True


@frozen(eq=False)
class _Samples:
    """What an estimator sees of the data."""

    executor: "Executor"
    restricted: Mapping[Step, Sample] = field(factory=dict)

    @property
    def confidence(self) -> float:
        return self.executor.setting.spec.confidence

    def __getitem__(self, step: Take | Reweight) -> Sample:
        return self.restricted[step] if step in self.restricted else self.executor.sample_for(step)

    def law(self, plan: Plan) -> Law:
        fit = self.executor.fit(plan)
        if not isinstance(fit.worlds, Only):
            raise Uncovered(f"the law of {show_all(plan.keep)}, needed on the way, is only bounded")
        return fit.worlds.centre

    def gap_regions(self, law: Law, step: Take) -> Sequence[str]:
        return find_gap(as_sample(law), self[step], step.factor.given, SEED).regions

    def stated_means(self, step: Reweight) -> StatedMeans:
        from shiftspec.estimate.stated_samples import means_for_tilt

        return means_for_tilt(self.executor.setting, step.terms)

    def known_ratio(self, step: Take, column: str | None) -> Array | None:
        from shiftspec.estimate.stated_samples import ratio_of_known_laws

        rows, spec = self[step].rows, self.executor.setting.spec
        if column is None:
            return ratio_of_known_laws(self.executor.setting, step.factor.given, rows)
        if (
            column not in spec.variables
            or not rows.has(spec.variables[column])
            or not (rows.numbers(spec.variables[column]) >= 0).all()
        ):
            raise fault(
                "wrong-arguments",
                f"`ratio = {column}` must name a variable that is at least 0 in every row of "
                f"{self[step].name}",
            )
        return rows.numbers(spec.variables[column])


def _borrowing_sites(plan: Plan) -> tuple[Take, list[tuple[Take, tuple[Expr, ...]]]] | None:
    """The step whose rows the plan starts from, and each step that lends at their values of some
    variables.
    """
    first = plan.steps[0]
    sites: list[tuple[Step, tuple[Expr, ...]]] = [(step, step.factor.given) for step in plan.steps[1:]]
    if isinstance(first, Unmix):
        sites = [
            (equation.channel.steps[0], first.strata)
            for equation in first.equations
            if len(equation.channel.steps) == 1
        ]
        first = first.equations[0].seen.steps[0]
    if not isinstance(first, Take) or not isinstance(first.origin, str):
        return None
    return first, [(step, given) for step, given in sites if isinstance(step, Take)]


def _last_factor(plan: Plan) -> Step:
    """The one factor whose slack an estimator can turn into bounds."""
    last = plan.steps[-1]
    return last.equations[0].channel.steps[-1] if isinstance(last, Unmix) else last


def _without_slack(plan: Plan) -> Plan:
    last = plan.steps[-1]
    if isinstance(last, Unmix):
        first, *others = last.equations
        last = evolve(last, equations=(evolve(first, channel=_without_slack(first.channel)), *others))
    elif isinstance(last, Take):
        last = evolve(last, slack=None)
    return evolve(plan, steps=(*plan.steps[:-1], last))


def _simplified(plan: Plan) -> tuple[Plan, bool]:
    """Reweighting a sample, then borrowing the rest from that same sample, is reweighting its whole rows.

    Also whether that loses nothing: slack then frees the borrowed part too.
    """
    if (
        len(plan.steps) == 2
        and isinstance(second := plan.steps[1], Take)
        and not (second.slack or second.where or second.complete)
    ):
        first = plan.steps[0]
        if (
            isinstance(first, Reweight)
            and first.sample == second.origin
            and set(base_variables(first.terms)) <= second.shown >= set(plan.keep)
        ):
            return evolve(plan, steps=(first,)), True
        if (
            isinstance(first, Take)
            and first.origin == second.origin
            and first.slack
            and set(first.factor.variables) | set(plan.keep) <= second.shown
        ):
            if all(expr.type.finite for expr in first.factor.variables):
                raise Unsupported("slack in an early factor is for the linear program")
            slack = first.slack if first.slack.kind != "odds" else Slack("ratio", first.slack.size)
            return evolve(
                plan, steps=(evolve(first, factor=Factor(plan.keep, first.factor.given), slack=slack),)
            ), False
    return plan, True


class Executor:
    def __init__(
        self,
        setting: Setting,
        samples: Mapping[str, Sample],
        registry: Registry,
        tests: Sequence[Expr],
        parent: "Executor | None" = None,
    ) -> None:
        self.setting, self.drawn, self.registry, self.tests, self.parent = (
            setting,
            samples,
            registry,
            tuple(tests),
            parent,
        )
        self.blank = {seen.name: seen.blank for seen in setting.observations}
        self.fits: dict[object, Fit | Exception] = {}
        self.views: dict[object, Sample] = {}
        self.gaps: dict[object, Gap] = {}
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
        folds = {name: sample.folds(FOLDS, SEED) for name, sample in self.drawn.items()}
        return [
            Executor(
                self.setting,
                {**self.samples, **{name: s.subset(folds[name] != k) for name, s in self.drawn.items()}},
                self.registry,
                self.tests,
                self,
            )
            for k in range(FOLDS)
        ]

    def sample_for(self, step: Take | Reweight) -> Sample:
        if isinstance(step, Take) and isinstance(step.origin, Plan):
            if step.origin not in self.views:
                self.views[step.origin] = as_sample(_Samples(self).law(step.origin))
            return self.views[step.origin]
        name = step.sample if isinstance(step, Reweight) else str(step.origin)
        sample, complete = self.samples[name], () if isinstance(step, Reweight) else step.complete
        derived = tuple(
            e
            for e in (*step.factor.variables, *step.keep)
            if e not in sample.rows.columns
            and sample.rows.has(e)
            and not (set(self.blank.get(name, ())) - set(complete)).isdisjoint(base_variables([e]))
        )
        key = name, complete, derived
        if key not in self.views:
            if complete:
                sample = sample.subset(~np.logical_or.reduce([is_blank(v, sample.rows[v]) for v in complete]))
            self.views[key] = self.with_unknowns(sample, derived) if derived else sample
        return self.views[key]

    def with_unknowns(self, sample: Sample, exprs: Sequence[Expr]) -> Sample:
        """What is computed from an unknown value is unknown."""
        columns = dict(sample.rows.columns)
        for expr in exprs:
            lacking = np.logical_or.reduce(
                [is_blank(v, sample.rows[v]) for v in base_variables([expr]) if v in self.blank[sample.name]]
            )
            columns[expr] = np.where(lacking, UNKNOWN if expr.type.finite else np.nan, sample.rows[expr])
        return evolve(sample, rows=Rows(columns, sample.weight), whole=sample.whole or sample)

    def widened(self, plan: Plan) -> Plan:
        """Keep a score itself, not only its threshold, wherever that is as valid: then claims share one
        fit.
        """
        only, sites = plan.steps[0], _borrowing_sites(plan)
        holder = only.equations[0].channel.steps[-1] if isinstance(only, Unmix) else only
        if sites is None or not isinstance(holder, Take) or len(plan.steps) > 2 or holder.slack:
            return evolve(plan, tests=self.tests)
        shown = (
            holder.shown & plan.borrowed.shown
            if plan.borrowed
            else holder.shown
            if len(plan.steps) == 1
            else frozenset()
        )
        keep = dict.fromkeys(
            part
            for e in plan.keep
            for part in (
                base_variables([e])
                if len(base_variables([e])) == 1 and set(base_variables([e])) <= shown
                else [e]
            )
        )
        kept = tuple(sorted(keep, key=show))
        if (
            isinstance(only, Take)
            and len(plan.steps) == 1
            and only.role == plan.role
            and set(plan.given) <= shown
            and not only.assumption
        ):
            return Plan(plan.role, (evolve(only, factor=Factor(kept), keep=kept),), (), kept, self.tests)
        return evolve(plan, keep=kept, tests=self.tests)

    def choose(self, plan: Plan) -> Choice:
        donor = self.sample_for(plan.borrowed) if plan.borrowed else None
        choice = self.registry.default_for(plan, np.inf if donor is None or donor.exact else donor.size)
        if choice is None:
            raise Unsupported("no installed estimator can carry out its plan")
        return choice

    def prepared(self, plan: Plan) -> tuple[Plan, bool]:
        return _simplified(self.widened(plan))

    def fit(self, plan: Plan, choice: Choice | None = None, with_fringe: bool = False) -> Fit:
        ranged = [step for step in plan.every_step() if isinstance(step, Take) and step.origin in self.ranges]
        if ranged and (ranged != [plan.steps[0]] or plan.has_slack):
            raise Unsupported("facts given as ranges are for the linear program here")
        if ranged and not set((table := self.ranges[ranged[0].origin]).rows.columns) <= set(plan.keep):
            return self.fit(
                evolve(plan, keep=tuple(dict.fromkeys([*plan.keep, *table.rows.columns]))),
                choice,
                with_fringe,
            )
        plan, is_sharp = self.prepared(plan)
        is_sharp &= not (
            plan.has_slack
            and not any(
                all(e.type.finite for e in side)
                for side in (plan.steps[-1].factor.of, plan.steps[-1].factor.given)
            )
        )
        is_sharp &= not any(
            isinstance(step, Unmix) and step.equations[0].channel.has_slack for step in plan.steps
        )
        last, plain = _last_factor(plan), _without_slack(plan)
        key = plain, choice and (choice.name, repr(choice.estimator)), with_fringe
        if key not in self.fits:
            try:
                self.fits[key] = evolve(
                    self.assemble(plain, choice or self.choose(plain), with_fringe), is_sharp=is_sharp
                )
            except (Uncovered, Unreachable, PluginFault) as error:
                self.fits[key] = error
        if isinstance(found := self.fits[key], Exception):
            raise found
        if ranged:
            from shiftspec.estimate.stated_samples import StatedRange

            if not isinstance(found.worlds, Only) or len(plan.steps) > 2:
                raise Unsupported("facts given as ranges are for the linear program here")
            return evolve(
                found, worlds=StatedRange(found.worlds.centre, self.ranges[ranged[0].origin]), vary=None
            )
        if not isinstance(last, Take) or last.slack is None:
            return found
        if found.vary is None:
            raise Unsupported(f"`{found.choice.name}` cannot turn slack in this factor into bounds")
        return evolve(found, worlds=found.vary(last.slack), is_sharp=is_sharp)

    def gap_of(self, rows: Sample, sites: Sequence[tuple[Take, tuple[Expr, ...]]], key: object) -> Gap:
        if self.parent:
            whole = self.parent.gaps[key]
            kept = (
                np.isin(
                    np.arange(len(whole.mask))
                    if (before := self.parent.views[key].index) is None
                    else before,
                    rows.index,
                )
                if rows.index is not None
                else slice(None)
            )
            return Gap(whole.mask[kept], whole.strays[kept], whole.fringe[kept], whole.regions)
        if key not in self.gaps:
            gap = Gap(np.zeros(len(rows), bool), np.zeros(len(rows), bool), np.zeros(len(rows), bool), ())
            for step, given in sites:
                if step.where is not None:
                    if not rows.rows.has(step.where):
                        raise Uncovered(f"the rows of {rows.name} do not show where {show(step.where)}")
                    gap = evolve(
                        gap,
                        mask=gap.mask | ~rows.rows.mask([step.where]),
                        regions=(*gap.regions, f"not ({show(step.where)})"),
                    )
                here = [expr for expr in given if rows.rows.has(expr)]
                if here and not gap.mask.all():
                    rest = np.flatnonzero(~gap.mask)
                    found = find_gap(
                        rows.subset(~gap.mask),
                        self.lender(step),
                        here,
                        SEED,
                    )
                    for mine, theirs in (
                        (gap.mask, found.mask),
                        (gap.strays, found.strays),
                        (gap.fringe, found.fringe),
                    ):
                        mine[rest] |= theirs
                    gap = evolve(gap, regions=(*gap.regions, *found.regions))
            self.gaps[key], self.views[key] = gap, rows
        return self.gaps[key]

    def lender(self, step: Take) -> Sample:
        """Rows outside an assumption's `where` say nothing about the target."""
        sample = self.sample_for(step)
        if step.where is None:
            return sample
        if not sample.rows.mask([step.where]).any():
            raise Uncovered(f"{sample.name} has no rows where {show(step.where)}")
        return self.views.setdefault((sample, step.where), sample.subset(sample.rows.mask([step.where])))

    def assemble(self, plan: Plan, choice: Choice, with_fringe: bool) -> Fit:
        takes = [step for step in plan.every_step() if isinstance(step, Take)]
        first, sites = _borrowing_sites(plan) or (None, [])
        if any(step.slack or (step.where is not None and step not in dict(sites)) for step in takes):
            raise Unsupported("slack, or a `where`, in an early factor is for the linear program")
        for step in takes:
            if isinstance(step.origin, str) and not set(self.blank.get(step.origin, ())).isdisjoint(
                set(base_variables(step.factor.given)) - set(step.complete)
            ):
                raise Uncovered(f"what {step.factor.written()} is conditioned on is blank in some rows")
        restricted: dict[Step, Sample] = {step: self.lender(step) for step, _ in sites}
        others: list[tuple[Sample, Worlds]] = []
        among = rows = covered = gap = None
        if first is not None and sites:
            among = rows = covered = self.sample_for(first)
            # Rows of the same sample that have the value need not borrow it.
            own = np.zeros(len(rows), bool)
            for step, _ in sites:
                own |= (
                    step.origin == first.origin
                    and bool(step.complete)
                    and ~is_blank(step.complete[0], rows.rows[step.complete[0]])
                )
            if own.any():
                others.append((known := rows.subset(own), self.as_they_are(known, plan.keep)))
                rows = covered = self.views.setdefault((rows, "blank"), rows.subset(~own))
            gap = self.gap_of(
                rows,
                sites,
                (
                    first.origin,
                    first.complete,
                    *((step.origin, step.complete, step.where, given) for step, given in sites),
                ),
            )
            gap = (
                evolve(
                    gap,
                    mask=gap.mask | gap.fringe,
                    strays=gap.strays & False,
                    regions=(*gap.regions, "beyond the source's range"),
                )
                if with_fringe
                else gap
            )
            if gap.mask.any():
                others.append((outside := rows.subset(gap.mask), self.as_they_are(outside, plan.keep)))
                covered = (
                    None
                    if gap.mask.all()
                    else self.views.setdefault((rows, gap.mask.tobytes()), rows.subset(~gap.mask))
                )
            restricted |= {} if covered is None else {first: covered}
        law = self.estimate(plan, choice, restricted) if covered is not None or rows is None else None
        has_gradient = law is None or law.pullback is not None
        inner = law and (law if has_gradient else evolve(law, pullback=lambda gradient, influence: None))

        def worlds(slack: Slack | None) -> Worlds:
            main = None if inner is None else inner.vary(slack) if slack and inner.vary else Only(inner)
            if others:
                main = Only(normalised(inner)) if inner and isinstance(main, Only) else main
                parts = [*([(covered, main)] if covered is not None and main else []), *others]
                main = Mixture(parts, plan.keep)
                main = Only(main.centre) if all(isinstance(part, Only) for _, part in parts) else main
            assert main is not None
            moves_anywhere = slack is not None and slack.kind == "tv"
            unknown = [
                expr
                for expr in plan.keep
                if (self.may_be_unknown(expr, gap) or (moves_anywhere and expr.type.kind == "real"))
                and is_unknown(expr, main.centre.rows[expr]).any()
            ]
            return Completions(main, unknown, plan.tests, self.losses) if unknown else main

        return Fit(
            worlds(None),
            choice,
            worlds if inner is None or inner.vary else None,
            inner,
            rows,
            gap,
            among,
            has_gradient,
        )

    @property
    def losses(self) -> list[Expr]:
        """All that may be asked of a fit: the claims, and each real prediction's error."""
        spec = self.setting.spec
        real = [model for model in spec.models.values() if model.outcome.type.kind == "real"]
        claimed = (claim.subject for claim in spec.claims if not isinstance(claim.subject, Factor))
        return [
            *(op("-", model.output, model.outcome) for model in real),
            *(expanded(quantity, spec.models) for quantity in claimed),
        ]

    def may_be_unknown(self, expr: Expr, gap: Gap | None) -> bool:
        """A blank covariate is a value like any other, and so is the output of a model that abstains."""
        variables = set(base_variables([expr]))
        seen_in_target = {
            v
            for seen in self.setting.observations
            if seen.role == "target"
            for v in base_variables(seen.variables)
        }
        return any(not variables.isdisjoint(blank) for blank in self.blank.values()) or (
            gap is not None and not variables <= seen_in_target
        )

    def as_they_are(self, sample: Sample, keep: Sequence[Expr]) -> Only:
        """These rows with whatever they record, and the rest unknown."""
        shown = [expr for expr in keep if sample.rows.has(expr)]
        derived = [
            e
            for e in shown
            if e not in sample.rows.columns
            and not set(self.blank.get(sample.name, ())).isdisjoint(base_variables([e]))
        ]
        law = normalised(
            condensed((self.with_unknowns(sample, derived) if derived else sample).law, shown, self.tests)
        )
        columns = {
            expr: law.rows[expr] if expr in shown else unknown_column(expr, len(law.rows)) for expr in keep
        }
        known = len(shown) == len(keep) and not any(
            is_unknown(expr, column).all() for expr, column in columns.items()
        )
        return Only(evolve(law, rows=Rows(columns, law.rows.weight), evidence=law.evidence if known else ()))

    def call(self, plan: Plan, choice: Choice, restricted: Mapping[Step, Sample]) -> Law | Sequence[Tally]:
        try:
            with np.errstate(all="ignore"):
                return choice.estimator.fit(plan, _Samples(self, restricted), SEED)
        except (Uncovered, Unreachable, PluginFault, SpecError):
            raise
        except Exception as error:
            raise PluginFault(
                f"the estimator `{choice.name}` raised {type(error).__name__}: {error}"
            ) from error

    def estimate(self, plan: Plan, choice: Choice, restricted: Mapping[Step, Sample]) -> Law:
        law = self.call(plan, choice, restricted)
        if problem := nonsense_in(law, plan):
            raise PluginFault(f"the estimator `{choice.name}` returned {problem}")
        assert isinstance(law, Law)
        donors = [
            self.sample_for(step)
            for step in plan.steps[-1:]
            if not isinstance(step, Unmix) and isinstance(getattr(step, "origin", ""), str)
        ]
        law = (
            law
            if law.evidence
            else evolve(law, evidence=tuple(Evidence(donor, np.ones(len(donor))) for donor in donors))
        )
        return evolve(law, pullback=law.pullback and partial(_guarded, law, choice.name))


def _guarded(law: Law, name: str, gradient: Array, influence: Influence) -> None:
    try:
        law.pull(gradient, influence)
    except Exception as error:
        raise PluginFault(
            f"the pullback of the estimator `{name}` raised {type(error).__name__}: {error}"
        ) from error


def nonsense_in(law: object, plan: Plan) -> str | None:
    if not isinstance(law, Law) or not isinstance(law.rows, Rows):
        return f"a {type(law).__name__}, not a Law of Rows"
    weight = law.rows.weight
    if (
        not isinstance(weight, np.ndarray)
        or weight.ndim != 1
        or weight.dtype.kind not in "fiu"
        or not np.isfinite(weight).all()
        or weight.sum() <= 0
    ):
        return "weights that are not finite numbers with a positive sum"
    for expr in plan.keep:
        if not law.rows.has(expr) or np.shape(law.rows[expr])[:1] != weight.shape:
            return f"rows without a value of {show(expr)} for each weight"
        values, (low, high) = (
            law.rows[expr],
            (UNKNOWN, len(expr.type.levels) - 1) if expr.type.finite else expr.type.limits,
        )
        if ((values < float(low) - 1e-9) | (values > float(high) + 1e-9)).any():
            return f"values that {show(expr)} cannot take"
    return None
