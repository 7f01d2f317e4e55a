"""Variables as bits, with what determines what."""

import math
from collections.abc import Iterable, Iterator

from shiftspec.language.expr import (
    Const,
    Curve,
    Expr,
    Mean,
    Op,
    Term,
    Variable,
    base_variables,
    causes,
    operands,
    roots,
    tests_a_number,
    walk,
)

MANY = 10**6  # the number of levels granted to a category that we have not seen
_INVERTIBLE = frozenset({"not", "neg", "log", "exp", "logit", "expit", "sqrt", "+", "-", "*", "/"})


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask)
        mask ^= lowest


def within(part: int, whole: int) -> bool:
    return not part & ~whole


def pinned_by(condition: Expr) -> Expr:
    """The value that an event fixes: `x` for `x = a`, and otherwise only the event itself."""
    if isinstance(condition, Op):
        first = condition.args[0]
        if condition.name == "not":
            return pinned_by(first) if pinned_by(first).type.binary else first
        single = len(condition.args) == 2 and isinstance(condition.args[1], Const) and first.type.finite
        if single and (
            condition.name in ("=", "in")
            or (condition.name == "!=" and len(first.type.levels) == 2 and not first.type.open)
        ):
            return first
    return condition


class Nodes:
    def __init__(self, named: Iterable[Expr]) -> None:
        self.exprs: list[Expr] = []
        self.masks: dict[Expr, int] = {}
        self.parts: dict[int, int] = {}  # what a node is computed from
        self.inputs: dict[int, int] = {}  # what a node is an unknown function of
        self.functions = 0  # the nodes in either of those
        self.rules: list[tuple[int, int, bool]] = []  # these nodes fix that one; and we know how
        self.closures: dict[tuple[int, bool], int] = {}
        self.capacities: dict[int, float] = {}
        wanted = dict.fromkeys(named)
        for expr in walk(wanted, causes):
            if expr in wanted or isinstance(expr, Variable):
                self.node(expr)

    def node(self, expr: Expr) -> int:
        if expr not in self.masks:
            parts = self.features(operands(expr))
            inputs = self.of(expr.inputs) if isinstance(expr, Variable) and expr.inputs else 0
            bit = self.masks[expr] = 1 << len(self.exprs)
            self.exprs.append(expr)
            self.closures.clear()
            self.functions |= bit if inputs or operands(expr) else 0
            if inputs:
                self.inputs[bit] = inputs
                self.rules.append((inputs, bit, False))
            elif operands(expr):
                self.parts[bit] = parts
                self.rules.append((parts, bit, True))
                self.rules += [(bit, part, True) for part in bits(parts) if self.recovers(expr, parts)]
                if isinstance(expr, Variable) and isinstance(expr.definition, Op):
                    self.masks.setdefault(expr.definition, bit)
        return self.masks[expr]

    def of(self, exprs: Iterable[Expr]) -> int:
        mask = 0
        for expr in exprs:
            mask |= self.node(expr)
        return mask

    def features(self, exprs: Iterable[Expr]) -> int:
        """The coarsest nodes from which these are computed."""

        def is_node(part: Expr) -> bool:
            return part in self.masks or isinstance(part, Variable) or tests_a_number(part)

        return self.of(
            [
                part
                for part in walk(exprs, lambda part: () if is_node(part) else operands(part))
                if is_node(part)
            ]
        )

    def whole_variables(self, mask: int) -> int:
        """Tests of every level of a variable are that variable."""
        tested: dict[Expr, int] = {}
        for bit, expr in zip(bits(mask), self.listed(mask), strict=True):
            if isinstance(expr, Op) and expr.name == "=" and (variable := pinned_by(expr)) is not expr:
                tested[variable] = tested.get(variable, 0) | bit
        for variable, tests in tested.items():
            if tests.bit_count() == len(variable.type.levels) and not variable.type.open:
                mask = mask & ~tests | self.node(variable)
        return mask

    def need(self, term: Term) -> tuple[int, int]:
        """A term has its value once we know the law of the first nodes, given the second."""
        given = self.of(pinned_by(condition) for condition in term.given)
        if isinstance(term, Mean):
            return self.features([term.of]), given
        assert isinstance(term, Curve)
        if term.name in ("auroc", "recall_at"):
            label = pinned_by(term.label)
            return self.features([term.score]), given | self.node(label if label.type.binary else term.label)
        return self.features([term.score, term.label]), given

    def recovers(self, expr: Expr, parts: int) -> bool:
        """Whether a value gives away what it was computed from."""
        below = self.listed(parts)
        step = expr.definition if isinstance(expr, Variable) and expr.definition else expr
        while isinstance(step, Op) and step not in below and step.name in _INVERTIBLE:
            varying = [arg for arg in step.args if not isinstance(arg, Const)]
            if len(varying) != 1 or (step.name in "*/" and Const(0) in step.args):
                break
            step = varying[0]
        if below == [step]:
            return True
        sizes = [
            len(part.type.levels) if part.type.finite and not part.type.open else math.inf for part in below
        ]
        if not 1 < math.prod(sizes) <= (len(expr.type.levels) if expr.type.finite else 256):
            return False
        from shiftspec.law.rows import every_combination

        rows = every_combination(below)
        return rows.has(expr) and rows.groups([expr])[1] == len(rows)

    def closure(self, mask: int, known_only: bool) -> int:
        key = mask, known_only
        if key not in self.closures:
            before = -1
            while mask != before:
                before = mask
                for needs, node, known in self.rules:
                    if not needs & ~mask and (known or not known_only):
                        mask |= node
            self.closures[key] = mask
        return self.closures[key]

    def fixed(self, mask: int) -> int:
        """All that these determine."""
        return self.closure(mask, False)

    def computable(self, mask: int) -> int:
        """All that we can work out from these."""
        return self.closure(mask, True)

    def essential(self, mask: int, known_only: bool = True, beside: int = 0) -> int:
        """These, less any that the others give."""
        for bit in sorted(bits(mask & self.functions), reverse=True):
            if (bit in self.parts or not known_only) and bit & self.closure(mask & ~bit | beside, known_only):
                mask &= ~bit
        return mask

    def listed(self, mask: int) -> list[Expr]:
        return [self.exprs[bit.bit_length() - 1] for bit in bits(mask)]

    def named(self, mask: int) -> tuple[Expr, ...]:
        return tuple(self.listed(self.essential(mask)))

    def capacity(self, mask: int) -> float:
        if mask not in self.capacities:
            self.capacities[mask] = self.most_values(mask)
        return self.capacities[mask]

    def most_values(self, mask: int) -> float:
        """The most values that these can take together."""
        mask = self.essential(mask, known_only=False)
        own = math.prod(
            min(_levels(expr), self.source_capacity(bit))
            for bit, expr in zip(bits(mask), self.listed(mask), strict=True)
        )
        return min(own, math.prod(_levels(v) for v in roots(self.listed(mask)) if not causes(v)))

    def source_capacity(self, bit: int) -> float:
        below = self.parts.get(bit, self.inputs.get(bit))
        return math.inf if below is None else math.prod(_levels(e) for e in self.listed(below))

    def roots(self, mask: int) -> int:
        derived = mask & self.functions
        return mask & ~derived | (self.of(base_variables(self.listed(derived))) if derived else 0)


def _levels(expr: Expr) -> float:
    if not expr.type.finite:
        return math.inf
    return MANY if expr.type.open else float(len(expr.type.levels))
