"""Conditional independence within one domain, by the semi-graphoid rules (Dawid, 1979) and determinism."""

from collections.abc import Sequence

from attrs import Factory, frozen

from shiftspec.identify.nodes import Nodes, bits, within
from shiftspec.identify.separation import SelectionDiagram

LARGEST_SPLIT = 6


@frozen
class Separation:
    left: int
    right: int
    given: int
    uses: int


@frozen(eq=False)
class Independences:
    """Each answer is the set of assumptions that it rests on, as bits, or None for "not shown"."""

    nodes: Nodes
    stated: Sequence[Separation]
    diagrams: Sequence[tuple[SelectionDiagram, int]]
    answers: dict[tuple[int, int, int], int | None] = Factory(dict)

    def __call__(self, left: int, right: int, given: int) -> int | None:
        settled = self.nodes.fixed(given)
        left, right = left & ~settled, right & ~settled
        if not left or not right:
            return 0
        if left & right or not (self.stated or self.diagrams):
            return None
        key = left, right, given
        if key not in self.answers:
            self.answers[key] = None
            self.answers[key] = self.prove(left, right, given)
        return self.answers[key]

    def prove(self, left: int, right: int, given: int) -> int | None:
        found = [uses for diagram, uses in self.diagrams if diagram.separates(left, right, given)][:1]
        if not found and self.stated:
            found = [
                uses
                for uses in (self.grow(left, right, given), self.grow(right, left, given))
                if uses is not None
            ]
        if found:
            return min(found, key=int.bit_count)
        if not self.stated and len(self.diagrams) < 2:
            return None
        for one, other in ((left, right), (right, left)):  # contraction, a variable at a time
            for part in (
                bits(one)
                if 1 < one.bit_count() <= LARGEST_SPLIT and other.bit_count() <= LARGEST_SPLIT
                else ()
            ):
                first = self(part, other, given)
                if first is not None and (rest := self(one & ~part, other, given | part)) is not None:
                    return first | rest
        return None

    def grow(self, subject: int, others: int, given: int) -> int | None:
        """Find ever larger sets that the subject is independent of, until one holds the others."""
        fixed = self.nodes.fixed
        sides = [
            (fixed(near | s.given), fixed(far | s.given), s)
            for s in self.stated
            for near, far in ((s.left, s.right), (s.right, s.left))
        ]
        reached = {fixed(given): 0}
        queue = list(reached)
        for known in queue:
            for near, far, statement in sides:
                # Weak union admits a condition from either side, but not a function of both: that is a
                # collider.
                wider = fixed(far | known & near)
                applies = (
                    within(statement.given, known)
                    and within(given, wider)
                    and within(subject, fixed(near | known & far))
                )
                applies = applies and within(self.nodes.essential(given, known_only=False), near | far)
                if applies and wider not in reached and len(reached) < 500:
                    reached[wider] = reached[known] | statement.uses
                    if within(others, wider):
                        return reached[wider]
                    queue.append(wider)
        return None
