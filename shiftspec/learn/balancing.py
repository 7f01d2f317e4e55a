"""A fitted density ratio, corrected where the fit is too smooth.

A fit smooths over rare levels and repeated values. So does the outcome model, and where both do their errors
multiply into a bias. Weights that give each cell its true mass leave none (Deming and Stephan, 1940).
"""

from collections.abc import Iterator, Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law import quantiles
from shiftspec.law.cells import comparable
from shiftspec.law.rows import Array, chunks, share, shared_groups, weighted_quantiles
from shiftspec.law.sample import Sample
from shiftspec.learn.encoding import Encoder
from shiftspec.learn.patches import on_patches

Cells = tuple[Array, Array, int]  # of the donor's rows and of the upstream's, and how many there are

RISK = 0.01
NEEDLESS = 0.25  # how often all cells are balanced for nothing, which costs less than a bias would
FEWEST_REPEATS = 6
LOOKED_AT = 50_000
LARGE_CELL = 0.1
SWEEPS, MOST_PIECES = 4, 12
MANY_COLUMNS, ROWS_PER_COLUMN = 24, 50


def bends_to_balance(margins: Sequence[Array], weights: Sequence[Array]) -> tuple[Array, Array]:
    """Knots, and what to add to a fitted log ratio at each, so that both samples have the same law of it.

    A fit often ranks the rows well and gets the size of the ratio wrong. Each pair is for the donor's rows,
    then the upstream's.
    """
    fewest, masses = min(weight.sum() for weight in weights), [weight / weight.sum() for weight in weights]
    pieces = int(np.clip(0.8 * fewest ** (1 / 3), 1, MOST_PIECES))
    knots = weighted_quantiles(
        np.concatenate(margins), np.concatenate(masses), np.linspace(0.01, 1, pieces + 1)
    )
    lent, wanted = (np.array([np.interp(own, knots, peak) for peak in np.eye(len(knots))]) for own in margins)
    start = masses[0] * np.exp(margins[0] - margins[0].max()) + 1e-300
    bends = np.zeros(len(knots))
    for _ in range(20):
        weight = start / start.sum() * np.exp(bends @ lent)
        misses = wanted @ masses[1] - lent @ weight - bends / fewest
        step = np.linalg.solve((lent * weight) @ lent.T + np.eye(len(knots)) / fewest, misses)
        bends += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-3:
            break
    return knots, bends


def _repeated(expr: Expr, samples: Sequence[Sample]) -> Cells | None:
    """One cell for each value that many rows share, and the last for all the others."""
    if all(s.size == len(s) and len(np.unique(s.rows[expr][:2000])) == min(len(s), 2000) for s in samples):
        return None
    columns = comparable(expr, samples)
    looks = [slice(None, None, max(1, len(sample) // LOOKED_AT)) for sample in samples]
    values, which = np.unique(
        np.concatenate([c[k] for c, k in zip(columns, looks, strict=True)]), return_inverse=True
    )
    counts = np.bincount(which, np.concatenate([s.count[k] for s, k in zip(samples, looks, strict=True)]))
    if not len(values := values[counts >= FEWEST_REPEATS]):
        return None

    def cells(column: Array) -> Array:
        places = np.searchsorted(values, column).clip(max=len(values) - 1)
        return np.where(values[places] == column, places, len(values)).astype(np.int32)

    return cells(columns[0]), cells(columns[1]), len(values) + 1


def _unbalanced(cells: Cells, ratio: Array, donor: Sample, upstream: Sample) -> Cells | None:
    """All the cells if together they are further out than chance allows, or else the far and the large."""
    (mine, theirs, count), totals = cells, (donor.weight @ ratio, upstream.weight.sum())
    lent, wanted = (
        np.bincount(mine, donor.weight * ratio, count) / totals[0],
        np.bincount(theirs, upstream.weight, count) / totals[1],
    )
    # In proportion to the cell's mass, with the weights that its rows have; an empty side takes the average.
    noise = sum(
        (lent + wanted)
        / 2
        * share(np.bincount(codes, squares, count) / total**2, mass, squares.sum() / total**2)
        for codes, squares, total, mass in (
            (mine, donor.squares * ratio**2, totals[0], lent),
            (theirs, upstream.squares, totals[1], wanted),
        )
    )
    misses = share((lent - wanted) ** 2, np.asarray(noise))
    far = (misses > quantiles.normal(1 - RISK / count) ** 2) | (wanted > LARGE_CELL)
    far &= lent > 0  # no weight can fill an empty cell
    if misses[~far].sum() > 2 * quantiles.gamma(1 - NEEDLESS, max(1, count - far.sum()) / 2):
        return cells
    kept = np.where(far, np.cumsum(far), 0).astype(np.int32)
    return (kept[mine], kept[theirs], int(far.sum()) + 1) if far.any() else None


def _margins(ratio: Array, donor: Sample, upstream: Sample, given: Sequence[Expr]) -> Iterator[Cells | None]:
    samples = donor, upstream
    finite = [expr for expr in given if expr.type.finite]
    for cells in (shared_groups(donor.rows, upstream.rows, [expr]) for expr in finite):
        yield cells if 3 * cells[2] <= donor.size else _unbalanced(cells, ratio, donor, upstream)
    doubtful = [
        *([shared_groups(donor.rows, upstream.rows, finite)] if len(finite) > 1 else []),
        *(_repeated(expr, samples) for expr in given if not expr.type.finite and not expr.type.vector),
    ]
    yield from (_unbalanced(cells, ratio, donor, upstream) for cells in doubtful if cells)


def _on_many_columns(ratio: Array, donor: Sample, upstream: Sample, given: Sequence[Expr]) -> Array:
    """With many columns for the rows, both fits shrink a shift that is spread thinly over them.

    The nearest weights that match every column's mean undo that (Athey, Imbens and Wager, 2018).
    """
    reals = [expr for expr in given if not expr.type.finite]
    width = sum(donor.rows[expr][0].size for expr in reals)
    if width < MANY_COLUMNS or len(donor) > ROWS_PER_COLUMN * width:
        return ratio
    encode, weight = Encoder(reals, (), [donor.rows]), donor.weight / donor.weight.sum()
    wanted = sum(
        encode(upstream.rows, part) @ upstream.weight[part] for part in chunks(len(upstream), 10_000)
    )
    misses = encode(donor.rows, slice(None)) - (wanted / upstream.weight.sum()).astype(np.float32)[:, None]
    scaled = misses * np.sqrt(weight).astype(np.float32)
    gram = (scaled @ scaled.T).astype(np.float64)
    ridge = (1e-3 + (width / len(donor)) ** 2 / 10) * np.trace(gram) / len(gram)
    inverse, step = np.linalg.inv(gram + ridge * np.eye(len(gram))), np.zeros(len(gram))
    found = ratio
    for _ in range(30):
        step -= inverse @ (misses @ (weight * found).astype(np.float32) + ridge * step)
        found = np.maximum(ratio + step.astype(np.float32) @ misses, 0)
    return np.asarray(found / (weight @ found)) if weight @ found > 0.1 else ratio


def _can_fill(cells: Cells, upstream: Sample) -> bool:
    """A number measured once for each cluster repeats within a sample, and hardly ever across two."""
    mine, theirs, count = cells
    return bool(
        upstream.weight @ (np.bincount(mine, minlength=count) == 0)[theirs] < upstream.weight.sum() / 3
    )


def balanced(ratio: Array, donor: Sample, upstream: Sample, given: Sequence[Expr]) -> tuple[Array, Array]:
    """The new ratio, and the part of it that varies within cells, which only the fit vouches for.

    The levels of a finite variable are always balanced; repeated numbers and combinations when they need it.
    """
    if donor.exact or upstream.exact:
        return ratio, ratio - 1
    ratio = on_patches(_on_many_columns(ratio, donor, upstream, given), donor, upstream, given)
    margins = [
        cells for cells in _margins(ratio, donor, upstream, given) if cells and _can_fill(cells, upstream)
    ]
    wanted = [np.bincount(theirs, upstream.weight, count) for _, theirs, count in margins]
    for _ in range(SWEEPS if len(margins) > 1 else 1):
        for (mine, _, count), masses in zip(margins, wanted, strict=True):
            ratio = ratio * share(masses, np.bincount(mine, donor.weight * ratio, count))[mine]
    if margins and ratio.any():
        ratio = ratio * (donor.weight.sum() / (donor.weight @ ratio))
    fitted = (ratio - 1).astype(np.float32)
    for mine, _, count in margins:
        sums, masses = (np.bincount(mine, part, count) for part in (donor.weight * fitted, donor.weight))
        fitted -= share(sums, masses)[mine]
    return ratio, fitted
