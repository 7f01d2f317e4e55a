"""Whether signals can tell the values of a hidden variable apart: in almost every world, or in none."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from shiftspec.identify.graph import AssumptionGraph
from shiftspec.identify.nodes import MANY, bits, within
from shiftspec.language.expr import Expr, Role, Variable


def separates(graph: AssumptionGraph, role: Role, hidden: int, strata: int, signals: Sequence[int]) -> bool:
    nodes = graph.nodes
    named = nodes.named(hidden)
    if any(expr.type.kind == "opaque" for expr in named):
        return False
    needed = nodes.capacity(hidden)
    if needed == math.inf:
        return _complete(graph, hidden, strata, signals)
    if sum(nodes.capacity(signal) - 1 for signal in signals) + 1 < needed:
        return False
    offered = [_capacity(graph, hidden, strata, signal) for signal in signals]
    if sum(offered) - len(offered) + 1 < needed or (
        needed >= MANY and max(offered) < math.inf and not _is_decision(graph, hidden, signals)
    ):
        return False
    everything = [expr for mask in (hidden, *signals) for expr in nodes.named(mask)]
    plain = not graph.setting.states_numbers and all(
        isinstance(e, Variable) and not e.definition for e in everything
    )
    has_independences = any(i.stated or i.diagrams for i in graph.independent.values())
    if plain and needed <= 2 and not graph.small:
        return True
    if plain and (max(offered) == math.inf or (len(signals) == 1 and not has_independences)):
        return True
    return _full_rank(
        graph,
        role,
        named,
        nodes.named(strata),
        [nodes.named(signal) for signal in signals],
        needed <= 2 and plain,
    )


def _is_decision(graph: AssumptionGraph, hidden: int, signals: Sequence[int]) -> bool:
    """A model's decision has as many levels as its outcome, however many that is."""
    return any(
        graph.nodes.node(model.outcome) == hidden
        and any(graph.nodes.features([model.decision()]) & s for s in signals)
        for model in graph.setting.spec.models.values()
        if model.outcome.type.finite
    )


def _is_cut(graph: AssumptionGraph, signal: int, hidden: int, given: int) -> bool:
    """In either domain: a channel that is borrowed brings its lender's independences with it."""
    return any(independent(signal, hidden, given) is not None for independent in graph.independent.values())


def _bottlenecks(graph: AssumptionGraph, hidden: int) -> Iterator[int]:
    yield from (hidden & ~bit for bit in bits(hidden))
    if any(i.stated or i.diagrams for i in graph.independent.values()):
        finite = [graph.nodes.node(e) for e in graph.nodes.exprs if e.type.finite and isinstance(e, Variable)]
        if graph.nodes.capacity(hidden) > 2:
            widths = (1, 2, 3) if len(finite) <= 12 else (1, 2) if len(finite) <= 30 else (1,)
            yield from (sum(chosen) for width in widths for chosen in combinations(finite, width))
        yield from dict.fromkeys([0, *(line.given for i in graph.independent.values() for line in i.stated)])


def _capacity(graph: AssumptionGraph, hidden: int, strata: int, signal: int) -> float:
    """A signal says no more about the hidden values than anything that stands between them."""
    nodes = graph.nodes
    between = (mask for mask in _bottlenecks(graph, hidden) if _is_cut(graph, signal, hidden, mask | strata))
    inputs = nodes.essential(_inputs(graph, signal) & ~nodes.fixed(strata))
    return min(
        [
            nodes.capacity(signal),
            nodes.capacity(inputs),
            *(nodes.capacity(mask & ~strata) for mask in between),
        ]
    )


def _inputs(graph: AssumptionGraph, mask: int) -> int:
    """These nodes with each function replaced by what it is a function of."""
    below = {**graph.nodes.parts, **graph.nodes.inputs}
    while functions := [bit for bit in bits(mask) if bit in below]:
        for bit in functions:
            mask = mask & ~bit | below[bit]
    return mask


def _complete(graph: AssumptionGraph, hidden: int, strata: int, signals: Sequence[int]) -> bool:
    """Real hidden values need as many real signals.

    A function of them will not do: it need not be one to one.
    """
    nodes = graph.nodes
    unknowns = [e for e in nodes.named(hidden) if not e.type.finite]
    for signal in signals:
        noisy = [
            e
            for e in nodes.named(signal)
            if not within(nodes.node(e), nodes.fixed(hidden | strata))
            and nodes.capacity(nodes.node(e)) == math.inf
        ]
        noisy = nodes.listed(nodes.essential(nodes.of(noisy), known_only=False))
        if len(noisy) >= len(unknowns) and not any(e.type.vector for e in unknowns):
            narrow = [
                m
                for m in _bottlenecks(graph, hidden)
                if m != hidden and (within(m, hidden) or nodes.capacity(m) < math.inf)
            ]
            if not any(_is_cut(graph, nodes.of(noisy), hidden, mask | strata) for mask in narrow):
                return True
    return False


def _full_rank(
    graph: AssumptionGraph,
    role: Role,
    hidden: Sequence[Expr],
    strata: Sequence[Expr],
    signals: Sequence[Sequence[Expr]],
    if_too_large: bool,
) -> bool:
    """Try it in a world drawn at random from those that fit."""
    import numpy as np

    from shiftspec.identify.drawing import random_law
    from shiftspec.law.rows import share

    rows = random_law(
        graph.setting, [*hidden, *strata, *(expr for signal in signals for expr in signal)], role
    )
    if rows is None:
        return if_too_large
    rows = rows.take(rows.weight > 0)
    codes, count = rows.groups(strata)
    for stratum in (rows.take(codes == k) for k in range(count)):
        columns, width = stratum.groups(hidden)
        blocks = []
        for lines, height in (stratum.groups(signal) for signal in signals):
            joint = np.bincount(lines * width + columns, stratum.weight, height * width).reshape(
                height, width
            )
            blocks.append(share(joint, joint.sum(axis=0)))
        if np.linalg.matrix_rank(np.vstack(blocks), tol=1e-9) < width:
            return False
    return True
