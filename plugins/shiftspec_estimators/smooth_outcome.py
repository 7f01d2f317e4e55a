"""Unmixing a real hidden variable: the simplest smooth tilt that matches the signal's moments."""

from collections.abc import Sequence

import numpy as np

from shiftspec.plugin import (
    Array,
    Encoder,
    Expr,
    Samples,
    Uncovered,
    Unsupported,
    as_sample,
    quantiles,
    regress,
    show_all,
    weighted_quantiles,
    whitening,
)
from shiftspec_estimators.sieve import Sieve, Solution, bent, cuts_in, products
from shiftspec_estimators.tilting import Tilt, linear_tilt, tilt

BEYOND = "support gap: the target's {} seems to reach past the source's"
FITS_WELL = 0.05
PIECES, MOST_TERMS, ROWS_FOR_A_TERM = (1, 2, 4, 8, 16), 30, 60
WEAK = 0.08  # of a shift, that a signal may leave unseen
USUAL_TILT = 0.7  # of the log ratio, for each standard deviation of a term
END, MOST_AT_AN_END = 0.02, 0.2  # of the channel's rows, and of the target


def _crossed(terms: Array, places: Array) -> Array:
    return products(*(np.column_stack([np.ones(len(side)), side]) for side in (terms, places)))


def _misfit(sieve: Sieve, found: Tilt, wanted: Array, centred: Array) -> float:
    """1 if the spare equations are met too, within their noise (Hansen, 1982); or else their mean square."""
    metric = sieve.precision(found.features, found.ratio, centred)
    misses = metric @ (wanted - (sieve.channel.rows.weight * found.ratio) @ found.features)
    response = metric @ found.response  # the tilt was not fitted in this metric, and could miss by less
    misses -= response @ np.linalg.lstsq(response, misses, rcond=1e-10)[0]
    spare, total = len(metric) - found.basis.shape[1], float(misses @ misses)
    return 1 if spare <= 0 or quantiles.chi_square_tail(total, spare) > FITS_WELL else total / spare


def _is_piled_at_an_end(found: Tilt, hidden: Sequence[Expr]) -> bool:
    """Mass that lies beyond the channel's rows can only be put on the last of them."""
    rows = found.base.rows
    weight, tilted = np.abs(rows.weight), rows.weight * found.ratio
    reals = (rows[expr] for expr in hidden if not expr.type.finite and not expr.type.vector)
    ends = (values > weighted_quantiles(values, weight, [1 - END])[-1] for v in reals for values in (v, -v))
    return any(tilted[end].sum() > MOST_AT_AN_END for end in ends)


def of_numbers(sieve: Sieve, samples: Samples) -> Solution:
    channel, seen, step = sieve.channel, sieve.seen, sieve.step
    rows, signal, beyond = channel.rows, step.equations[0].signal, BEYOND.format(show_all(step.hidden))
    if regions := samples.gap_regions(seen, as_sample(channel), signal):
        raise Uncovered(f"{beyond}, which has no rows where {regions[0]}")
    hidden = Encoder(step.hidden, (), [rows])(rows, slice(None)).T.astype(np.float64)
    model = regress(as_sample(channel), list(hidden.T), [*signal, *step.strata], signal[:1], sieve.seed)
    guesses = model.own_margins(), model.margins(seen.rows)
    places = sieve.places(guesses[1])[0]

    def system(pieces: int, *more: Array) -> tuple[tuple[Array, Array, Array, Array], Array]:
        """What a tilt needs, and the features of the rows seen less their means."""
        strata = places(pieces)
        signals = [bent(guess, guesses[0], rows.weight, pieces + len(more) + 2) for guess in guesses]
        basis = _crossed(np.column_stack([bent(hidden, hidden, rows.weight, pieces), *more]), strata[0])
        mine, theirs = map(_crossed, signals, strata)
        wanted = seen.rows.weight @ theirs / seen.rows.weight.sum()
        if sieve.channel.effective_size < 2 * mine.shape[1]:
            raise Unsupported(f"the channel's sample has too few rows to unmix {show_all(step.hidden)}")
        basis = basis[:, 1:] - np.average(basis[:, 1:], axis=0, weights=rows.weight)
        basis = np.column_stack([np.ones(len(basis)), basis @ whitening(basis, rows.weight).T])
        sureness = sum(1 / min(law.effective_size, 1e8) for law in (channel, seen)) ** -0.5
        return (basis, mine, wanted, sureness * whitening(mine, rows.weight)), theirs - wanted

    def faint(equations: int) -> Array:
        return sieve.faint_tilts(hidden, guesses[0].astype(np.float64), places(2)[0], equations)

    # Left free, a tilt would chase the noise in a weak signal, and end on a narrow band of values.
    damping = min(faint(0).std(axis=0).max(initial=0) / WEAK, 1) / USUAL_TILT
    for pieces in PIECES:
        equations, centred = system(pieces)
        found = tilt(channel, *equations, damping * (np.arange(equations[0].shape[1]) > 0))
        misfit, terms = _misfit(sieve, found, equations[2], centred), centred.shape[1]
        if misfit == 1 or (pieces >= 4 and terms > min(MOST_TERMS, channel.effective_size / ROWS_FOR_A_TERM)):
            break
    if _is_piled_at_an_end(found, step.hidden):
        raise Uncovered(beyond)
    if tests := cuts_in(step.hidden, sieve.plan, [channel]):
        # A region's share can hide in detail that the signal smooths away, so it is left free.
        equations, centred = system(max(3, pieces - 1), *(rows[test] for test in tests))
        found = linear_tilt(channel, found.ratio * rows.weight.sum() + 0.2, *equations)
    return Solution(found, centred, faint(centred.shape[1]), misfit=misfit)
