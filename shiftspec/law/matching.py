"""One law's rows, completed by pairing them with another's that have the same finite values."""

import math
from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.language.printing import show_all
from shiftspec.language.spec import Factor
from shiftspec.law.borrowing import Unsupported
from shiftspec.law.cells import condensed
from shiftspec.law.rows import Array, Rows, merged, pairs, share, shared_groups
from shiftspec.law.sample import Evidence, Influence, Law, with_unmatched
from shiftspec.law.unseen import unknown_column

MOST_PAIRS = 20_000_000
# Cells that the donor lacks only widen the interval, up to this share and this multiple of 1 / sqrt(rows).
MOST_UNMATCHED, BY_CHANCE = 0.15, 2.1


def _unmatched(upstream: Rows, donor: Rows, given: Sequence[Expr]) -> tuple[Array, float]:
    mine, theirs, count = shared_groups(upstream, donor, given)
    lacking = np.bincount(theirs, donor.weight, count)[mine] <= 0
    return lacking, float(np.abs(upstream.weight[lacking]).sum() / upstream.weight.sum())


def _with_unknowns(donor: Law, cells: Rows) -> Law:
    """One more row for each of these cells, in which all else is unknown."""
    columns = {e: cells.columns.get(e, unknown_column(e, len(cells))) for e in donor.rows.columns}
    return donor.extended(Rows(columns, np.ones(len(cells))))


def matched(upstream: Law, donor: Law, factor: Factor, keep: Sequence[Expr], tests: Sequence[Expr]) -> Law:
    """Pair each upstream row with the donor's rows that have its values of the finite `factor.given`."""
    lent = [expr for expr in keep if expr in factor.of or not upstream.rows.has(expr)]
    carried = [expr for expr in keep if expr not in lent]
    upstream, donor = (
        condensed(law, list(dict.fromkeys([*own, *factor.given])), tests)
        for law, own in ((upstream, carried), (donor, lent))
    )
    lacking, unmatched = _unmatched(upstream.rows, donor.rows, factor.given)
    note = (
        f"{unmatched:.1%} of the target has values of {show_all(factor.given)} that the lending sample lacks"
    )
    notes = [f"{note}, as chance would have it; the interval allows for it."] * (unmatched > 0)
    if unmatched > min(MOST_UNMATCHED, BY_CHANCE / math.sqrt(max(donor.effective_size, 1))):
        donor = _with_unknowns(donor, merged(upstream.rows.take(lacking), factor.given)[0])
        notes, unmatched = [f"{note}; there {show_all(lent)} may be anything."], 0.0
    mine, theirs, count = shared_groups(upstream.rows, donor.rows, factor.given)
    if np.bincount(theirs, minlength=count)[mine].sum() > MOST_PAIRS:
        raise Unsupported(f"pairing the two samples' rows would pass the limit of {MOST_PAIRS:,} pairs")
    (left, right), masses = pairs(mine, theirs, count), np.bincount(theirs, donor.rows.weight, count)
    chance, total = (
        share(donor.rows.weight, masses[theirs]),
        float(upstream.rows.weight[masses[mine] > 0].sum()),
    )
    weight = upstream.rows.weight[left] * chance[right] / total
    rows = Rows({**upstream.rows.take(left, carried).columns, **donor.rows.take(right, lent).columns}, weight)
    demand = np.bincount(mine, upstream.rows.weight, count) / total
    evidence, hidden = [], unmatched**2
    for old in donor.evidence:
        if not all(map(old.sample.rows.has, factor.given)):
            evidence.append(old)
            continue
        cells, own, groups = shared_groups(donor.rows, old.sample.rows, factor.given)
        wanted, ratio = np.zeros((2, groups))
        wanted[cells], ratio[cells] = demand[theirs], np.abs(share(demand, masses))[theirs]
        evidence.append(Evidence(old.sample, old.importance * ratio[own]))
        # The k rows of a cell show only k - 1 parts in k of its spread.
        sizes = share(
            np.bincount(own, old.sample.weight, groups) ** 2, np.bincount(own, old.sample.squares, groups)
        )
        hidden += 0 if old.sample.exact else float((share(wanted, sizes) ** 2).sum())

    def pullback(gradient: Array, influence: Influence) -> None:
        centred = gradient - gradient @ weight
        upstream.pull(np.bincount(left, centred * chance[right], len(mine)) / total, influence)
        gains = np.bincount(right, centred * upstream.rows.weight[left], len(theirs)) / total
        donor.pull(
            share(gains - np.bincount(theirs, gains * chance, count)[theirs], masses[theirs]), influence
        )

    law = Law(rows, pullback, tuple(evidence), notes=(*upstream.notes, *donor.notes, *notes))
    return with_unmatched(law, math.sqrt(hidden))
