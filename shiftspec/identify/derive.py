"""Build a conditional law from known factors, searching back from the goal.

Each step peels off the last factor of a product: P(new, rest) = P(new | rest) P(rest), where a known factor
supplies P(new | rest) because `new` is independent of whatever in `rest` that factor does not cover.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from attrs import frozen

from shiftspec.identify.nodes import Nodes, bits, within
from shiftspec.language.expr import Expr
from shiftspec.language.spec import Factor, Slack
from shiftspec.plan import Step

NOTHING = Factor(())  # stands in a step until a plan says which factor it supplies
MOST_STATES = 3000
MOST_SINGLES = 12
MOST_ALIKE = 4


@frozen(eq=False)
class Known:
    """The law of the nodes in `whole`, at each value of those in `given`."""

    whole: int
    given: int
    uses: int = 0
    conditions: tuple[str, ...] = ()
    step: Step | None = None
    where: Expr | None = None
    slack: Slack | None = None
    weakness: str = ""  # why it only bounds the law, if so
    cost: float = 1.0


@frozen
class Use:
    known: Known
    new: int
    given: int
    live: int  # the nodes whose law is known, and wanted, after this step
    by_independence: int  # the assumptions that let it ignore the other live nodes


@frozen
class Derivation:
    uses: int
    steps: tuple[Use, ...]
    given: int

    @property
    def cost(self) -> tuple[int, int, float]:
        return (
            sum(bool(use.known.weakness) for use in self.steps),
            self.uses.bit_count(),
            sum(use.known.cost for use in self.steps),
        )


@frozen(eq=False)
class Deriver:
    nodes: Nodes
    independent: Callable[[int, int, int], int | None]
    known_only: bool  # whether a function that we were not told may be applied
    exhaustive: bool  # look for every set of assumptions that works, not only a smallest

    def peel(self, goal: int, given: int, known: Known) -> Iterator[tuple[int, Use]]:
        nodes = self.nodes
        fresh = goal & known.whole & ~nodes.closure(known.given | given, self.known_only)
        singles = list(bits(fresh)) if 1 < fresh.bit_count() <= MOST_SINGLES else []
        for new in [fresh, *singles] if fresh else ():
            unused = nodes.essential(known.whole, self.known_only) & ~nodes.fixed(new) & ~nodes.roots(new)
            for rest in dict.fromkeys([goal & ~new | known.given, goal & ~new | known.given | unused]):
                context = nodes.closure(rest | given, self.known_only)
                shared = context & known.whole
                if known.slack and not within(shared, nodes.fixed(known.given)):
                    continue  # slack on a joint law is not the same slack on a conditional
                if (uses := self.independent(new, (rest | given) & ~known.whole, shared)) is not None:
                    yield rest, Use(known, new, shared, goal, uses)
                    break

    def __call__(self, goal: int, given: int, knowns: Sequence[Known]) -> Iterator[Derivation]:
        """Derivations that need the fewest assumptions come first."""
        nodes, settled = self.nodes, self.nodes.closure(given, self.known_only)
        supplies: dict[int, list[Known]] = defaultdict(list)
        for known in knowns:
            for bit in bits(known.whole & ~known.given):
                supplies[bit].append(known)
        reachable = self.reachable(settled, knowns)
        order, alike = count(), Counter[tuple[bool, int]]()
        cheapest: dict[tuple[int, int], float] = {}  # the way to each state; to a goal of 0, a whole proof
        queue: list[tuple[tuple[int, int, int, int], int, tuple[Use, ...], int]] = [
            ((0, 0, 0, 0), goal, (), 0)
        ]
        while queue and len(cheapest) < MOST_STATES:
            (weak, *_), goal, steps, uses = heapq.heappop(queue)
            goal = nodes.essential(goal & ~settled, self.known_only, given)
            cost = round(sum(use.known.cost for use in steps), 6)
            # More of a kind would crowd out what other assumptions give.
            is_crowded = alike[bool(weak), uses] >= MOST_ALIKE * (1 if weak else 2)
            if is_crowded and (weak or cost + bool(goal) >= cheapest[0, uses]):
                continue
            state = goal, uses if self.exhaustive or not goal else 0
            if not goal:
                alike[bool(weak), uses] += 1
                if not weak:
                    cheapest[state] = min(cost, cheapest.get(state, cost))
                yield Derivation(uses, steps[::-1], given)
                continue
            is_known = state in cheapest and (cheapest[state] <= cost or not self.exhaustive)
            if is_known or not within(goal, reachable):
                continue
            cheapest[state] = cost
            moves: list[tuple[int, Use | None]] = []
            for known in dict.fromkeys(known for bit in bits(goal) for known in supplies[bit]):
                moves += [
                    (rest, use) for rest, use in self.peel(goal, given, known) if not within(goal, rest)
                ]
            for bit in bits(goal):
                parts = nodes.parts.get(bit, None if self.known_only else nodes.inputs.get(bit))
                moves += [] if parts is None else [(goal & ~bit | parts, None)]
            for rest, use in moves:
                used = uses | (use.known.uses | use.by_independence if use else 0)
                rank = (
                    weak + bool(use and use.known.weakness),
                    used.bit_count(),
                    (rest & ~settled).bit_count(),
                    next(order),
                )
                heapq.heappush(queue, (rank, rest, (*steps, use) if use else steps, used))

    def reachable(self, start: int, knowns: Sequence[Known]) -> int:
        """All that could be derived if every independence held."""
        pending = list(knowns)
        while True:
            waiting = []
            for known in pending:
                if within(known.given, start):
                    start = self.nodes.closure(start | known.whole, self.known_only)
                else:
                    waiting.append(known)
            if len(waiting) == len(pending):
                return start
            pending = waiting[::-1]


def conditions_of(proof: Derivation) -> tuple[str, ...]:
    return tuple(dict.fromkeys(condition for use in proof.steps for condition in use.known.conditions))


def weaknesses_of(proof: Derivation) -> tuple[str, ...]:
    return tuple(dict.fromkeys(use.known.weakness for use in proof.steps if use.known.weakness))
