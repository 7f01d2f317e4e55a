"""Hidden laws that can be solved for, from the signals that they send through known channels."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

from shiftspec.identify.derive import NOTHING, Derivation, Known, Use, conditions_of, weaknesses_of
from shiftspec.identify.nodes import bits, pinned_by, within
from shiftspec.identify.rank import separates
from shiftspec.language.printing import show_all
from shiftspec.plan import Equation, Unmix

if TYPE_CHECKING:
    from shiftspec.identify.knowledge import Knowledge

MOST_UNMIXINGS = 250


class Unmixings:
    def __init__(self, knowledge: "Knowledge") -> None:
        self.knowledge, self.graph, self.nodes = knowledge, knowledge.graph, knowledge.nodes
        self.tried: set[tuple[int, int]] = set()

    def __call__(self, knowns: Sequence[Known]) -> Iterator[Known]:
        nodes, tried = self.nodes, self.tried
        conditional = [known for known in knowns if known.given]
        margins = [
            known
            for known in knowns
            if not known.weakness and (not known.given or known in self.knowledge.own)
        ]
        seen = 0
        for margin in margins:
            seen |= margin.whole
        givens = list(dict.fromkeys(known.given for known in conditional))
        givens += [a | b for a, b in combinations(givens, 2)] if len(givens) <= 6 else []
        for given in dict.fromkeys(givens):
            downstream = self.knowledge.derive.reachable(nodes.computable(given), conditional)
            for margin in margins:
                hidden = nodes.essential(given & ~margin.whole)
                spare = nodes.essential(margin.whole & ~downstream)
                for strata in dict.fromkeys(
                    given & margin.whole | margin.given | extra
                    for extra in (0, *list(bits(spare))[:6], spare)
                ):
                    if (
                        hidden
                        # What holds only in the context cannot be summed over the rows outside it.
                        and within(nodes.of(map(pinned_by, self.knowledge.context)), nodes.fixed(strata))
                        and (hidden, strata) not in tried
                        and len(tried) < MOST_UNMIXINGS
                        and downstream & seen & ~given
                    ):
                        found = self.unmix(hidden, strata, margins, conditional, downstream)
                        tried.update([(hidden, strata)] * bool(found or not self.graph.small))
                        yield from found

    def unmix(
        self,
        hidden: int,
        strata: int,
        margins: Sequence[Known],
        conditional: Sequence[Known],
        downstream: int,
    ) -> list[Known]:
        """Solve P(signal | strata) = sum of P(signal | hidden, strata) P(hidden | strata), stacking all
        such equations.
        """
        nodes, given = self.nodes, hidden | strata
        equations: list[tuple[int, Derivation, Known]] = []
        for margin in margins:
            if (
                within(strata, margin.whole)
                and within(margin.given, strata)
                and not within(hidden, margin.whole)
            ):
                options = margin.whole & downstream & ~nodes.computable(strata)
                groups = [options, *(options & known.whole for known in conditional if options & known.whole)]
                for signal in dict.fromkeys([*groups, *(bits(options) if options.bit_count() <= 8 else ())]):
                    if signal and not any(
                        within(signal, nodes.computable(other | strata)) for other, _, _ in equations
                    ):
                        channel = next(self.knowledge.derive(signal, given, conditional), None)
                        if channel and not (channel.cost[0] and len(channel.steps) > 1):
                            equations.append((signal, channel, margin))
        equations.sort(key=lambda equation: (equation[1].uses | equation[2].uses).bit_count())
        singly = [
            [equation]
            for equation in equations[:8]
            if separates(self.graph, self.knowledge.role, hidden, strata, [equation[0]])
        ]
        stacks = (equations[:count] for count in range(2, min(len(equations), 16) + 1))
        stacked = (
            stack
            for stack in stacks
            if separates(self.graph, self.knowledge.role, hidden, strata, [signal for signal, _, _ in stack])
        )
        return [self.solution(hidden, strata, chosen) for chosen in singly or [next(stacked, [])] if chosen]

    def solution(self, hidden: int, strata: int, equations: Sequence[tuple[int, Derivation, Known]]) -> Known:
        nodes, uses, given = self.nodes, 0, 0
        conditions: list[str] = []
        steps = []
        for signal, channel, margin in equations:
            uses, given = uses | channel.uses | margin.uses, given | margin.given
            conditions += [*conditions_of(channel), *margin.conditions]
            seen = Derivation(
                margin.uses,
                (Use(margin, (signal | strata) & ~margin.given, margin.given, signal | strata, 0),),
                margin.given,
            )
            steps.append(
                Equation(
                    nodes.named(signal),
                    self.knowledge.plan(channel, signal),
                    self.knowledge.plan(seen, signal | strata),
                )
            )
        names, signals = show_all(nodes.named(hidden)), " and ".join(show_all(step.signal) for step in steps)
        inside = f" within each value of {show_all(nodes.named(strata))}" if strata else ""
        conditions.append(
            f"rank: {signals} tells the values of {names} apart{inside}"
            if nodes.capacity(hidden) < float("inf")
            else f"completeness: different laws of {names} give different laws of {signals}{inside}"
        )
        weakness = next((found for _, channel, _ in equations for found in weaknesses_of(channel)), "")
        return Known(
            nodes.computable(hidden | strata | equations[0][0]),
            given,
            uses,
            tuple(conditions),
            Unmix(nodes.named(hidden), nodes.named(strata), tuple(steps), NOTHING),
            weakness=weakness,
            cost=3,
        )
