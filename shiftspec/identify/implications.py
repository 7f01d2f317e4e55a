"""What the assumptions imply about things that are observed, and so could be tested."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

from attrs import frozen

from shiftspec.findings import AssumptionStatus
from shiftspec.identify.derive import Known
from shiftspec.identify.knowledge import RANGES
from shiftspec.identify.nodes import bits, within
from shiftspec.identify.planner import Planner
from shiftspec.language.expr import Expr, base_variables, causes, walk
from shiftspec.language.spec import (
    Assumption,
    Diagram,
    Factor,
    Independence,
    Invariance,
    MissingAtRandom,
    Slack,
)
from shiftspec.plan import Take

MOST_OF_A_KIND = 40


@frozen
class Implication:
    """`same`: two samples agree on the factor. `mixture`: the second's law of `factor.of` is a mixture of the
    first's over `other`. `fitted`: the same, where only a fit can find that mixture. `apart`: in the first
    sample, `factor.of` is independent of `other`."""

    kind: Literal["same", "mixture", "fitted", "apart"]
    factor: Factor
    other: tuple[Expr, ...]
    steps: tuple[Take, ...]
    uses: tuple[Assumption, ...]
    hints: tuple[Expr, ...] = ()
    slack: Slack | None = None
    where: Expr | None = None


def _between(planner: Planner, lent: Known, seen: Known) -> Implication | None:
    nodes = planner.nodes
    if not (isinstance(lent.step, Take) and isinstance(seen.step, Take)):
        return None
    shared, hidden = lent.whole & seen.whole, nodes.essential(lent.given & ~seen.whole)
    given = lent.given & seen.whole | seen.given
    of = nodes.essential(shared & ~nodes.fixed(given), beside=given)
    if (
        not of
        or not within(seen.given, lent.whole)
        or (lent.slack and not within(given, nodes.fixed(lent.given)))
    ):
        return None
    blank = nodes.of(
        v
        for o in planner.setting.observations
        for step in (lent.step, seen.step)
        if o.name == step.origin
        for v in o.blank
        if v not in step.complete
    )
    if (
        nodes.roots(given | hidden | (of if hidden else 0))
        & blank
        & (lent.whole if lent.weakness else seen.whole)
    ):
        return None  # only the factor's own side can be tested through its blanks
    outputs = nodes.of(model.output for model in planner.setting.spec.models.values())
    strata = nodes.essential(given, known_only=False)
    # One sample, reweighted for its blanks, is still rows to test.
    is_rows = isinstance(origin := lent.step.origin, str) or (len(origin.samples) == 1 and not lent.weakness)
    is_counted = is_rows and all(expr.type.finite for expr in nodes.named(hidden | strata))
    if not (is_rows or hidden) or (hidden and not is_counted and lent.weakness):
        return None
    return Implication(
        "same" if not hidden else "mixture" if is_counted else "fitted",
        Factor(nodes.named(of), nodes.named(strata)),
        nodes.named(hidden),
        (lent.step, seen.step),
        planner.graph.assumptions(lent.uses | seen.uses),
        tuple(nodes.listed(shared & outputs & nodes.fixed(given) & ~strata)),
        lent.slack,
        lent.step.where,
    )


def _across_domains(planner: Planner) -> Iterator[Implication]:
    knowledge, nodes, graph = planner.knowing("target", (), True), planner.nodes, planner.graph
    sound = [known for known in knowledge.own if not known.slack and known.weakness != RANGES]
    borrowed = [known for known in knowledge.direct if known not in knowledge.own]
    if graph.small and len(graph.axioms) > 1:
        for common in dict.fromkeys(nodes.essential(known.whole & knowledge.lender.reach) for known in sound):
            borrowed += [
                known
                for node in islice(bits(common), 8)
                for given in {0, common & ~node}
                for known in knowledge.shortcuts(node, given)
            ]
    for lent in borrowed:
        if lent.uses and lent.weakness != RANGES:
            yield from filter(None, (_between(planner, lent, seen) for seen in sound))


def _separations(assumption: Assumption) -> Iterator[Independence]:
    if isinstance(body := assumption.body, Independence):
        yield body
    elif isinstance(body, Diagram):
        for place, (variable, parents) in enumerate(body.parents):
            if others := tuple(v for v, _ in body.parents[max(0, place - 6) : place] if v not in parents):
                yield Independence((variable,), others, parents)


def _within_domains(planner: Planner) -> Iterator[Implication]:
    nodes, setting = planner.nodes, planner.setting
    for assumption in setting.assumptions:
        for role in (
            setting.roles_of(assumption) if isinstance(assumption.body, Independence | Diagram) else ()
        ):
            for seen in planner.knowing(role, (), False).own:
                for body in islice(_separations(assumption), MOST_OF_A_KIND):
                    given = nodes.of(body.given)
                    left, right = (
                        nodes.essential(
                            nodes.fixed(nodes.of(side) | given) & seen.whole & ~nodes.fixed(given)
                        )
                        for side in (body.left, body.right)
                    )
                    if (
                        left
                        and right
                        and within(given, seen.whole)
                        and within(seen.given, given)
                        and isinstance(seen.step, Take)
                    ):
                        uses = dict.fromkeys([assumption, *planner.graph.assumptions(seen.uses)])
                        yield Implication(
                            "apart",
                            Factor(nodes.named(left), body.given),
                            nodes.named(right),
                            (seen.step,),
                            tuple(uses),
                        )


def implications(planner: Planner) -> list[Implication]:
    if not planner.setting.observations:
        return []
    kinds = (_across_domains(planner) if planner.setting.spec.source else (), _within_domains(planner))
    return [implication for kind in kinds for implication in islice(dict.fromkeys(kind), MOST_OF_A_KIND)]


def status_before_testing(
    planner: Planner, assumption: Assumption, implied: list[Implication]
) -> AssumptionStatus:
    """Untestable: what it is about is not seen on both sides, so any data fit it."""
    setting, body = planner.setting, assumption.body
    if any(assumption in implication.uses for implication in implied):
        return AssumptionStatus(assumption, setting.target.name, "untested")
    why = "no data can show why a value is missing" * isinstance(body, MissingAtRandom)
    for domain in setting.domains if isinstance(body, Invariance) else ():
        assert isinstance(body, Invariance)
        seen = [e for o in setting.observations if o.role == domain.role for e in o.variables]
        shown = set(walk(seen, causes))
        if not domain.facts and not domain.laws and shown.isdisjoint(base_variables(body.factor.of)):
            why = f"{domain.name} does not show {', '.join(v.name for v in base_variables(body.factor.of))}"
    if isinstance(body, Independence) and not setting.states_numbers:
        observed = {
            e
            for o in setting.observations
            if o.role in setting.roles_of(assumption)
            for e in walk(o.variables, causes)
        }
        why = "no sample shows both sides of it" * any(
            observed.isdisjoint(base_variables(side)) for side in (body.left, body.right)
        )
    return AssumptionStatus(assumption, setting.target.name, "untestable" if why else "untested", why)
