"""Testing the spec against the rows: its facts, its supports, and what its assumptions imply."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.blanks import loosened, without_blanks
from shiftspec.estimate.calling import SamplesOf
from shiftspec.estimate.contrasts import Contrast, events_of
from shiftspec.estimate.evaluation import NO_ESTIMATE, Estimate, estimate
from shiftspec.estimate.execution import Executor
from shiftspec.estimate.hull import Hull
from shiftspec.estimate.refits import Refit
from shiftspec.findings import AssumptionStatus, Refuted
from shiftspec.identify.implications import Implication, implications, status_before_testing
from shiftspec.identify.planner import Planner
from shiftspec.identify.slackening import Kind, kinds_for, least, with_slack
from shiftspec.language.diagnostics import Span, listing
from shiftspec.language.expr import base_variables
from shiftspec.language.printing import show, show_all
from shiftspec.language.spec import Assumption, Domain, Fact, Invariance, KnownLaw, Slack
from shiftspec.law.sample import Sample
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Plan, Setting, Unmix

FALSE_REJECTIONS = 0.018  # for a whole spec
Rejects = Callable[[float, Slack | None], bool]


@frozen(eq=False)
class Check:
    rejects: Rejects
    failure: str
    uses: tuple[Assumption, ...] = ()
    slack: Slack | None = None
    if_random: Rejects | None = None  # the same test on the rows with no blank, as if those were typical
    span: Span | None = None  # of a line about a domain; if that is wrong, no world fits


@frozen(eq=False)
class Checked:
    statuses: tuple[AssumptionStatus, ...]
    rejected: Sequence[Refuted]
    contradiction: Refuted | None
    doubts: Sequence[tuple[tuple[Assumption, ...], str]]


def _samples(executor: Executor, implication: Implication) -> list[Sample]:
    samples = [SamplesOf(executor)[step] for step in implication.steps]
    if implication.where is not None:
        samples = [
            sample.subset(sample.rows.mask([implication.where]))
            for sample in samples
            if sample.rows.has(implication.where)
        ]
    return (
        samples
        if len(samples) == len(implication.steps)
        and all(map(len, samples))
        and not all(s.exact for s in samples)
        else []
    )


def _of_implication(executor: Executor, implication: Implication) -> Iterator[Check]:
    samples, factor = _samples(executor, implication), implication.factor
    given = f" given {show_all(factor.given)}" if factor.given else ""
    made = partial(Check, uses=implication.uses, slack=implication.slack)
    if samples and implication.kind == "same":
        singly = implication.slack is not None and implication.slack.kind == "odds"
        unknown = [
            v
            for step in implication.steps
            for v in executor.blank.get(str(step.origin), ())
            if v in base_variables(factor.of) and v not in step.complete
        ]
        recorded = [s.subset(~s.rows.blank_in(unknown)) for s in samples if unknown]
        yield made(
            Contrast(samples[0], samples[1], factor, implication.hints, singly, unknown).rejects,
            f"the law of {show_all(factor.of)}{given} differs between {samples[0].name} and "
            f"{samples[1].name}",
            if_random=Contrast(recorded[0], recorded[1], factor, implication.hints, singly).rejects
            if recorded and all(map(len, recorded))
            else None,
        )
    elif samples and implication.kind == "mixture":
        decisions = [m.decision() for m in executor.setting.spec.models.values() if m.threshold is not None]
        if (hull := Hull(samples[0], samples[1], factor, implication.other, decisions)).tables:
            yield made(
                hull.rejects,
                f"no mix of {show_all(implication.other)} turns {samples[0].name}'s law of "
                f"{show_all(factor.of)}{given} into {samples[1].name}'s",
            )
    elif samples and not samples[0].exact:
        splits = [
            mask
            for (mask,) in events_of(implication.other, samples, 4, False)
            if mask.any() and not mask.all()
        ]
        contrasts = [Contrast(samples[0].subset(~mask), samples[0].subset(mask), factor) for mask in splits]
        if contrasts:
            yield made(
                lambda risk, _: any(contrast.rejects(risk / len(contrasts), None) for contrast in contrasts),
                f"in {samples[0].name}, "
                f"{show_all(factor.of)} depends on {show_all(implication.other)}{given}",
            )


def _by_a_fit(executor: Executor, planner: Planner, implication: Implication) -> Iterator[Check]:
    signals = [expr for expr in implication.factor.of if not expr.type.vector][:1]
    goal = planner.nodes.of([*signals, *implication.other])
    for proof, plan in planner.ways("target", goal, 0, (), False) if signals else ():
        if isinstance(plan.steps[-1], Unmix) and planner.graph.assumptions(proof.uses) == implication.uses:
            fit, seen = executor.fit(plan), executor.sample_for(implication.steps[1])
            rows = fit.parts.covered if fit.parts else seen
            if fit.covered and rows and rows.name == seen.name:
                yield Check(
                    Refit(fit.covered, rows.law, signals[0], implication.other).rejects,
                    f"no mix of {show_all(implication.other)} gives {seen.name}'s law of {show(signals[0])}",
                    implication.uses,
                )
            return


def _of_implications(executor: Executor, planner: Planner, implied: Sequence[Implication]) -> Iterator[Check]:
    for implication in implied:
        if set(Plan("target", implication.steps).samples) <= set(executor.samples):
            with suppress(*NO_ESTIMATE):
                if implication.kind == "fitted":
                    yield from _by_a_fit(executor, planner, implication)
                else:
                    yield from _of_implication(executor, implication)


def _around_blanks(executor: Executor, setting: Setting) -> Iterator[Check]:
    """Blanks in what an invariance is conditioned on excuse only so much."""
    if (found := without_blanks(setting, executor.drawn)) is None:
        return

    def with_allowance(rejects: Rejects) -> Rejects:
        return lambda risk, slack: rejects(risk, loosened(slack, found.distance))

    inner = Executor(found.setting, found.samples, executor.registry, executor.tests)
    planner = Planner(found.setting)
    for check in _of_implications(inner, planner, implications(planner)):
        yield Check(with_allowance(check.rejects), check.failure, (found.assumption,), found.slack)


def _outside(
    setting: Setting, domain: Domain, fact: Fact, seen: Estimate, risk: float, _: Slack | None
) -> bool:
    from shiftspec.identify.counted import plausible

    counted = fact.count or (domain.size and fact.low == fact.high)
    low, high = plausible(setting, domain, fact, risk / 2) if counted else (fact.low, fact.high)
    return bool(seen.limit(0, 1 - risk / 4) > high or seen.limit(1, 1 - risk / 4) < low)


def _of_fact(executor: Executor, bare: Planner, domain: Domain, fact: Fact) -> Iterator[Check]:
    """Against what the rows give for the same quantity, directly or through the assumptions."""
    for route in bare.routes(expanded(fact.quantity, executor.setting.spec.models), loose=True)[:2]:
        with suppress(*NO_ESTIMATE):
            seen = estimate(executor, route, ())
            shown = (
                f"{seen.bounds[0]:.4g}" if seen.is_point else f"{seen.bounds[0]:.4g} to {seen.bounds[1]:.4g}"
            )
            under = f"under {listing(f'`{a.name}`' for a in route.uses)}, " * bool(route.uses)
            yield Check(
                partial(_outside, executor.setting, domain, fact, seen),
                f"{under}the rows give {shown} for {fact.subject or show(fact.quantity)} in {domain.name}",
                route.uses,
                span=fact.span,
            )


def _departs(sample: Sample, law: KnownLaw, size: int | None, risk: float, _: Slack | None) -> bool:
    """Kolmogorov's distance, against the bound of Dvoretzky, Kiefer and Wolfowitz.

    The law may itself come from a sample, of this `size`.
    """
    from shiftspec.worlds.laws import distribution

    values = sample.rows[law.variable]
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    reached, weight = np.cumsum(sample.weight[order]), sample.weight[order]
    expected = distribution(law).cdf(values[order]) * reached[-1]
    distance = np.maximum(expected - reached, reached - weight - expected).max() / reached[-1]
    rows = 1 / (1 / sample.effective_size(np.ones(len(sample)), by_cluster=True) + 1 / (size or np.inf))
    return bool(
        2 * np.exp(-2 * rows * distance**2) < risk
        and distance
        > np.bincount(np.unique(values[order], return_inverse=True)[1], weight).max() / reached[-1]
    )


def _of_domains(executor: Executor, setting: Setting) -> Iterator[Check]:
    if not setting.states_numbers:
        return
    drawn = tuple(seen for seen in setting.observations if seen.name in executor.drawn)

    def reads_outcome(fact: Fact) -> bool:
        return not setting.outcomes.isdisjoint(base_variables([expanded(fact.quantity, setting.spec.models)]))

    @cache
    def knowing(covariates: bool) -> tuple[Executor, Planner]:
        """What is said of covariates helps to test what is said of outcomes."""

        def pared(domain: Domain) -> Domain:
            facts = tuple(fact for fact in domain.facts if covariates and not reads_outcome(fact))
            return evolve(domain, facts=facts, laws=domain.laws * covariates, supports=())

        known = evolve(setting.with_domains(pared), observations=drawn)
        own = Executor(known, executor.drawn, executor.registry, executor.tests)
        return own if known.states_numbers else executor, Planner(known)

    for domain in setting.domains:
        for fact in domain.facts:
            yield from _of_fact(*knowing(reads_outcome(fact)), domain, fact)
        for seen in (seen for seen in drawn if seen.role == domain.role):
            sample = executor.drawn[seen.name]
            for line in (line for line in domain.supports if sample.rows.has(line.condition)):
                known = ~sample.rows.blank_in(base_variables([line.condition]))
                if outside := round(sample.count[known & ~sample.rows.mask([line.condition])].sum()):
                    yield Check(
                        lambda *_: True,
                        f"{outside:,} rows of {sample.name} lie outside this support",
                        span=line.span,
                    )
            for law in (law for law in domain.laws if sample.rows.has(law.variable) and not seen.selected_on):
                yield Check(
                    partial(_departs, sample, law, domain.size),
                    f"the rows of {sample.name} do not follow this law",
                    span=law.span,
                )


def _refusal(failed: Sequence[Check], every: Sequence[Check], whole_risk: float) -> Refuted:
    uses = failed[0].uses
    own, lines = [check for check in every if check.uses == uses and not check.span], []
    # With slack the assumption may imply fewer tests, and then each is stricter.
    risk = whole_risk / (1 + sum(set(uses).isdisjoint(check.uses) for check in every))

    def fits(kind: Kind, size: Fraction) -> bool:
        return not any(check.rejects(risk, Slack(kind, size)) for check in own)

    for assumption in uses:
        if isinstance(assumption.body, Invariance) and sum(isinstance(a.body, Invariance) for a in uses) == 1:
            for kind in kinds_for(assumption.body):
                if (size := least(partial(fits, kind), kind, digits=2)) is not None:
                    lines.append(with_slack(assumption, Slack(kind, size)))
                    break
    why = f"the data rejects {listing(f'`{a.name}`' for a in uses)}: {failed[0].failure}"
    return Refuted(why, tuple(assumption.span for assumption in uses), uses, tuple(lines))


def check_against_rows(executor: Executor, planner: Planner, part_of_risk: float) -> Checked:
    implied = implications(planner)
    checks = [
        *_of_implications(executor, planner, implied),
        *_around_blanks(executor, planner.setting),
        *_of_domains(executor, planner.setting),
    ]
    risk = FALSE_REJECTIONS * part_of_risk / max(1, len(checks))
    failed: dict[tuple[Assumption, ...], list[Check]] = {}
    wrong: list[Check] = []
    for check in sorted(checks, key=lambda check: (check.span is not None, len(check.uses))):
        if not any(set(uses) <= set(check.uses) for uses in failed) and check.rejects(risk, check.slack):
            (wrong if check.span else failed.setdefault(check.uses, [])).append(check)
    rejected = [_refusal(found, checks, FALSE_REJECTIONS * part_of_risk) for found in failed.values()]
    doubt = (
        "Where it is recorded, {}. That refutes {} if the blanks are at random; say so with `missing ... "
        "at random`."
    )
    doubts = [
        (check.uses, doubt.format(check.failure, listing(f"`{a.name}`" for a in check.uses)))
        for check in checks
        if check.uses not in failed and check.if_random and check.if_random(risk, check.slack)
    ]
    statuses = []
    for assumption in planner.setting.assumptions:
        status = status_before_testing(planner, assumption, implied)
        if refusal := next((found for found in rejected if assumption in found.assumptions), None):
            status = evolve(status, status="refuted", detail=refusal.why.partition("`: ")[2])
        elif any(assumption in check.uses for check in checks):
            status = evolve(status, status="not_rejected")
        statuses.append(status)
    contradictions = (
        Refuted(c.failure, (*filter(None, [c.span]), *(a.span for a in c.uses)), c.uses) for c in wrong
    )
    return Checked(tuple(statuses), rejected, next(contradictions, None), doubts)
