"""Where a few points cannot stand for a number, so that what holds on them proves nothing."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Const, Expr, Op, Variable, base_variables, operands, walk
from shiftspec.law.rows import Array, Rows, softmax
from shiftspec.worlds.statements import Link

PROBES = 20_000


def _scattered(exprs: Sequence[Expr]) -> Rows:
    """Values on every scale: equal, close, apart by one of the constants used, and far apart."""
    random = np.random.default_rng(0)
    constants = [1.0, *(float(part.value) for part in walk(exprs) if isinstance(part, Const))]

    def offsets() -> Array:
        sizes = [
            random.choice(constants, PROBES) * random.choice([0, 1, 1], PROBES),
            random.choice(constants, PROBES) * random.uniform(0, 2, PROBES),
            10 ** random.uniform(-3, 3, PROBES),
        ]
        return np.asarray(np.choose(random.integers(3, size=PROBES), sizes) * random.choice([-1, 1], PROBES))

    def chances(classes: int) -> Array:
        found = softmax(random.normal(size=(PROBES, classes)) * random.gamma(2, size=(PROBES, 1)))
        tied, cuts = np.arange(0, PROBES, 2), random.choice(np.clip(constants, 0, 1), PROBES // 2)
        place = tied, random.integers(classes, size=len(tied))
        found[tied] *= ((1 - cuts) / (1 - found[place]))[:, None]
        found[place] = cuts
        return found

    def values(variable: Variable) -> Array:
        kind = variable.type
        if kind.finite:
            return random.integers(max(1, len(kind.levels)), size=PROBES)
        if kind.vector:
            return chances(max(1, len(kind.levels)))
        low, high = map(float, kind.limits)
        return np.clip(shared * random.integers(2, size=PROBES) + offsets(), low, high)

    shared = offsets()
    return Rows({variable: values(variable) for variable in base_variables(exprs)}, np.ones(PROBES))


def shows_all(cells: Rows, tests: Sequence[Expr]) -> bool:
    """Whether the cells have every joint outcome of the tests that random values give."""

    def outcomes(rows: Rows) -> set[tuple[int, ...]]:
        return set(map(tuple, np.column_stack([rows[test] for test in tests]).tolist()))

    with np.errstate(all="ignore"):
        return all(cells.groups([test])[1] > 1 for test in tests) and outcomes(_scattered(tests)) <= outcomes(
            cells
        )


def _is_one_to_one(formula: Expr) -> bool:
    first, *others = base_variables([formula])
    if others or first.type.vector or formula.type.vector:
        return False
    with np.errstate(all="ignore"):
        rows = _scattered([formula])
        values = rows[formula][np.unique(rows[first], return_index=True)[1]]
        steps = np.diff(values[np.isfinite(values)])
    has_flats = any(isinstance(part, Op) and part.name in ("min", "max", "if") for part in walk([formula]))
    return bool((steps >= 0).all() or (steps <= 0).all()) and not has_flats


def _read_outside(formula: Expr, exprs: Sequence[Expr]) -> set[Variable]:
    elsewhere = set(walk(exprs, lambda part: () if part == formula else operands(part)))
    return {variable for variable in base_variables([formula]) if variable in elsewhere}


def gives_away_inputs(link: Link, exprs: Sequence[Expr]) -> bool:
    """On a few points hardly two values of a formula agree, so a link on it would bind its inputs too."""
    return any(
        _read_outside(formula, exprs) - {*side, *link.given} and not _is_one_to_one(formula)
        for side in (link.of, link.given, link.across)
        for formula in side
        if operands(formula)
        and not formula.type.finite
        and not all(v.type.finite for v in base_variables([formula]))
    )
