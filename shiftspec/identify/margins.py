"""Bounds from the slack that the assumptions leave in the law of just what a claim reads.

That needs no stand-in for a real or opaque variable that the assumptions pass through.
"""

from contextlib import suppress
from fractions import Fraction
from itertools import islice

from attrs import evolve, frozen

from shiftspec.identify.graph import slack_along
from shiftspec.identify.numbers import range_of
from shiftspec.identify.planner import Planner
from shiftspec.identify.slackening import Kind
from shiftspec.language.expr import Expr, base_variables, roots
from shiftspec.language.spec import Assumption, Factor, Invariance, Slack
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import variables_of
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.problem import NoWorld

KINDS: tuple[Kind, ...] = "ratio", "tv"


@frozen
class Margin:
    low: float
    high: float
    uses: tuple[Assumption, ...]


def by_margin(planner: Planner, quantity: Expr) -> Margin | None:
    setting, graph, read = planner.setting, planner.graph, tuple(base_variables([quantity]))
    proofs = (
        islice(graph.carried(graph.nodes.of(read), 0, with_slack=True), 20) if setting.states_numbers else ()
    )
    for proof in proofs:
        uses = graph.assumptions(proof.uses)
        passed = roots(expr for assumption in uses for expr in variables_of(assumption)) - set(read)
        if all(v.type.finite and not v.type.open for v in passed):
            continue  # the search is exact on those
        sizes = {kind: slack_along(proof, kind) for kind in KINDS}
        implied = tuple(
            Assumption(kind, Invariance(Factor(read), slack=Slack(kind, Fraction(size))))
            for kind, size in sizes.items()
            if size is not None
        )
        with suppress(OverBudget, NoWorld, Undefined):
            if implied and (found := range_of(evolve(setting, assumptions=implied), quantity)):
                return Margin(found.low, found.high, uses)
    return None
