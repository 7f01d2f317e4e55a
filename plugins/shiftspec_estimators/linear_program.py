"""For plans that no formula covers: each sample as a table of counts, for the core's linear program."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from attrs import field, frozen, validators

from shiftspec.plugin import (
    Const,
    Expr,
    Plan,
    Sample,
    Samples,
    Take,
    Tally,
    Unsupported,
    base_variables,
    equals,
    op,
    weighted_quantiles,
)

MOST_CELLS = 200


@frozen
class LinearProgram:
    """Bounds a claim over every pair of finite laws that fits the counts."""

    bins: int = field(default=4, validator=[validators.instance_of(int), validators.ge(1), validators.le(50)])

    def declines(self, plan: Plan) -> str | None:
        return None if plan.partial else "it takes the plans that no formula covers"

    def events(self, expr: Expr, plan: Plan, reference: Sample) -> list[tuple[Expr, ...]]:
        """A real variable is cut where the claim tests it, and at quantiles if the claim reads its size."""
        if expr.type.finite:
            return [(equals(expr, code),) for code in range(len(expr.type.levels))]
        tests = [test for test in plan.tests if base_variables([test]) == [expr]]
        pieces: list[tuple[Expr, ...]] = [()]
        if not expr.type.vector and expr in plan.keep:
            edges = weighted_quantiles(
                reference.rows[expr], reference.weight, np.arange(1, self.bins) / self.bins
            )
            cuts = [op(">=", expr, Const(float(f"{edge:.3g}"))) for edge in edges]
            pieces = [
                (*([] if low is None else [low]), *([] if high is None else [op("not", high)]))
                for low, high in pairwise([None, *dict.fromkeys(cuts), None])
            ]
        options: list[Sequence[tuple[Expr, ...]]] = [
            pieces,
            *([(equals(test, code),) for code in range(len(test.type.levels))] for test in tests[:6]),
        ]
        return [sum(chosen, ()) for chosen in product(*options)]

    def tallies(
        self, step: Take, sample: Sample, events: dict[Expr, list[tuple[Expr, ...]]]
    ) -> Iterator[Tally]:
        def cells(exprs: Sequence[Expr]) -> list[tuple[Expr, ...]]:
            return [sum(chosen, ()) for chosen in product(*(events[expr] for expr in exprs))]

        if math.prod(len(events[expr]) for expr in step.factor.variables) > MOST_CELLS:
            raise Unsupported(f"its table would pass the limit of {MOST_CELLS} cells")
        for given in cells(step.factor.given):
            inside = sample.rows.mask(given)
            if (mass := sample.weight[inside].sum()) > 0:
                count = sample.effective_size(inside * 1.0, by_cluster=True)
                for event in filter(None, cells(step.factor.of)):
                    yield Tally(
                        step.role,
                        event,
                        given,
                        float(sample.weight[inside & sample.rows.mask(event)].sum() / mass),
                        count,
                    )

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Sequence[Tally]:
        steps = [step for step in plan.steps if isinstance(step, Take)]
        events: dict[Expr, list[tuple[Expr, ...]]] = {}
        for step in steps:
            events |= {
                expr: self.events(expr, plan, samples[step])
                for expr in step.factor.variables
                if expr not in events
            }
        return [tally for step in steps for tally in self.tallies(step, samples[step], events)]
