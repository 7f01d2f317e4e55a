"""Conflicts that the linear program cannot see: with a known law, a curve, or a higher moment."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import numpy as np
from attrs import evolve

from shiftspec.findings import Ends, Refuted
from shiftspec.identify.drawing import random_law
from shiftspec.identify.numbers import bearing_on
from shiftspec.language.expr import Const, Curve, Expr, Mean, Op, base_variables, op, terms, variance
from shiftspec.language.spec import Assumption, Fact, Tilt
from shiftspec.law.rows import Rows, tilt_design
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Setting
from shiftspec.worlds.laws import chance_below, distribution
from shiftspec.worlds.regions import only_means_matter
from shiftspec.worlds.statements import line_of, span_of, statements_of

MOST_OUTSIDE = 0.005  # of a law's mass may lie past its variable's limits, as a normal's must
MOST_FACTS = 12


def _without(setting: Setting, fact: Fact) -> Setting:
    return setting.with_domains(lambda d: evolve(d, facts=tuple(f for f in d.facts if f is not fact)))


def _is_free_spread(setting: Setting, fact: Fact) -> bool:
    """A standard deviation that nothing but means bears on could be anything, and needs no search."""
    variables = base_variables([fact.quantity])
    if len(variables) != 1 or variables[0].type.limits != (-math.inf, math.inf) or fact.high < 0:
        return False
    lines = [
        *(line.condition for domain in setting.domains for line in domain.supports),
        *(other.quantity for domain in setting.domains for other in domain.facts if other is not fact),
    ]
    is_sd = any(fact.quantity == op("sqrt", variance(variables[0], (), d.role)) for d in setting.domains)
    return is_sd and all(
        isinstance(line, Mean) and line.of == variables[0] and not line.given
        for line in lines
        if variables[0] in base_variables([line])
    )


def _squared(setting: Setting, fact: Fact) -> tuple[Expr, Fact]:
    """A stated root, as a fact about what is under it."""
    match quantity := expanded(fact.quantity, setting.spec.models):
        case Op("sqrt", (inner,)):
            return inner, evolve(fact, low=max(fact.low, 0) ** 2, high=fact.high**2)
    return quantity, fact


def _laws_that_are_no_tilt(setting: Setting) -> Iterator[Refuted]:
    for assumption in setting.assumptions:
        tilt = assumption.body.terms if isinstance(assumption.body, Tilt) else ()
        laws = [law for d in setting.domains for law in d.laws if [law.variable] == base_variables(tilt)]
        if len(laws) == 2:
            old, new = map(distribution, laws)
            points = np.concatenate([law.ppf(np.linspace(0.001, 0.999, 50)) for law in (old, new)])
            design = tilt_design(tilt, Rows({laws[0].variable: points}, np.ones(len(points))))
            both = np.column_stack([design, new.logpdf(points) - old.logpdf(points)])
            rank = partial(np.linalg.matrix_rank, rtol=1e-10)
            if not np.isfinite(both).all() or rank(both) > rank(design):
                spans = (*(law.span for law in laws), assumption.span)
                yield Refuted("no such tilt turns the one law into the other", spans, (assumption,))


def clash(setting: Setting, allowed: Callable[[Setting, Expr], Ends | None]) -> Refuted | None:
    """Each such fact is held against the range that all the other lines leave for it."""
    for law in (law for domain in setting.domains for law in domain.laws):
        low, high = law.variable.type.limits
        if (outside := 1 - chance_below(law, high) + chance_below(law, low)) > MOST_OUTSIDE:
            why = (
                f"this law puts {float(outside):.1%} of its mass outside the limits of `{law.variable.name}`"
            )
            return Refuted(why, (law.variable.span, law.span), ())
    for refuted in _laws_that_are_no_tilt(setting):
        return refuted
    for domain in setting.domains:
        means = [
            (q, f)
            for q, f in (_squared(setting, f) for f in domain.facts)
            if isinstance(q, Mean) and not q.of.type.finite
        ]
        for (square, second), (mean, first) in permutations(means[: 2 * MOST_FACTS], 2):
            sizes = (mean.of, *(mean.of.args if isinstance(mean.of, Op) and mean.of.name == "abs" else ()))
            if (
                any(square == evolve(mean, of=op("^", size, Const(2))) for size in sizes)
                and max(0, first.low, -first.high) ** 2 > second.high
            ):
                return Refuted(
                    "no world fits these lines together: a mean square is never less than the squared mean",
                    (first.span, second.span),
                    (),
                )
    with_laws = {law.variable for domain in setting.domains for law in domain.laws}
    is_tilted = any(isinstance(a.body, Tilt) for a in setting.assumptions) and any(
        domain.facts or domain.laws for domain in setting.domains[:-1]
    )
    too_many = len({fact.quantity for domain in setting.domains for fact in domain.facts}) > 2 * MOST_FACTS
    for domain, fact in ((d, f) for d in setting.domains for f in d.facts if not too_many):
        quantity = expanded(fact.quantity, setting.spec.models)
        if any(isinstance(term, Curve) for term in terms(quantity)):
            doubtful = bool(with_laws) or random_law(setting, base_variables([quantity]), domain.role) is None
        else:
            doubtful = not (only_means_matter([quantity]) or _is_free_spread(setting, fact))
        doubtful |= is_tilted and domain.role == "target"
        if doubtful or not with_laws.isdisjoint(base_variables([quantity])):
            ends = allowed(others := _without(setting, fact), quantity)
            if ends and (
                ends[0] > fact.high + 1e-6 * (1 + abs(ends[0]))
                or ends[1] < fact.low - 1e-6 * (1 + abs(ends[1]))
            ):
                lines = dict.fromkeys(
                    filter(None, map(line_of, bearing_on([quantity], statements_of(others))))
                )
                spans = sorted({fact.span, *map(span_of, lines)}, key=lambda span: span.start)
                figure = f"{ends[0]:.6g}" if ends[0] == ends[1] else f"from {ends[0]:.6g} to {ends[1]:.6g}"
                return Refuted(
                    f"no world fits these lines together: the others make `{fact.subject}` {figure}",
                    tuple(spans),
                    tuple(line for line in lines if isinstance(line, Assumption)),
                )
    return None
