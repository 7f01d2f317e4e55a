"""How far one more row, of a kind that the sample happens to lack, could pull an estimate."""

import math
from collections.abc import Iterable, Mapping, Set

import numpy as np

from shiftspec.estimate.extremes import Point
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import Curve, Expr, Mean, Op, Term, Variable, base_variables, op, terms, walk
from shiftspec.law.rows import Array, Rows, chunks, crossed, every_combination
from shiftspec.law.sample import Law, rows_meeting
from shiftspec.metrics.curves import CURVES
from shiftspec.metrics.measure import arithmetic_parts, conditions_of, score_order, weights_by_score

UNSEEN_ROW = 0.5  # of the worst row possible, when the sample's own spread suggests a milder one
WORST_SEEN, BEYOND_SEEN, UPSETS = 0.7, 1.2, (0.65, 0.5)  # set by simulation
FEW_ROWS, FADING = 200, 0.2  # likewise
WIDEST_SCORED = 2.5  # no row is likely to reach the far end of a range wider than this
VALUES_TRIED = 5000
ROWS_TO_RULE_OUT = 300  # for each class: then an unseen one has under a hundredth of an even share


def is_wide(term: Term) -> bool:
    low, high = limits(term)
    return high - low > WIDEST_SCORED


def fewest_rows(law: Law, term: Term, by_cluster: bool) -> float:
    return min(rows_meeting(law, conditions, by_cluster) for conditions in conditions_of(term))


def _heavy_rows(law: Law, conditions: tuple[Expr, ...], outcomes: Set[Variable]) -> float:
    """How many rows would meet these conditions, if each weighed as those of any outcome do.

    Where low scores were sampled thinly, the case that was missed among them weighs far more than those seen.
    Weights that tell the outcomes apart were set by the outcome, and hide no such row.
    """
    plain = tuple(c for c in conditions if outcomes.isdisjoint(base_variables([c])))
    for sample in (evidence.sample for evidence in law.evidence if plain != conditions):
        if sample.has_weights and all(map(sample.rows.has, conditions)):
            each, inside = sample.weight / sample.count, sample.rows.mask(conditions)
            outside = sample.rows.mask(plain) & ~inside & (each > 0)
            if each[outside].min(initial=math.inf) <= each[inside].max(initial=0) * (1 + 1e-9):
                masses = [law.rows.weight[law.rows.mask(event)].sum() for event in (conditions, plain)]
                return rows_meeting(law, plain) * float(masses[0] / masses[1])
    return math.inf


def _rows_of_the_heaviest_class(law: Law, conditions: tuple[Expr, ...], outcomes: Set[Variable]) -> float:
    """How many rows would meet these conditions, if each weighed as the heaviest class's all do.

    Where eight cases stand for half the target, one case that the model misses outweighs many controls.
    """
    if len(law.evidence) != 1 or not outcomes.isdisjoint(base_variables(conditions)):
        return math.inf
    (evidence,), key = law.evidence, "heaviest class"
    sample = evidence.sample
    if key not in evidence.sizes:
        heaviest = 0.0
        for outcome in (outcome for outcome in outcomes if outcome.type.finite and sample.rows.has(outcome)):
            lightest = np.full(len(outcome.type.levels) + 1, np.inf)  # the last is for a blank
            for some in chunks(len(sample), 500_000):
                each = sample.weight[some] * evidence.importance[some] / sample.count[some]
                np.minimum.at(lightest, sample.rows[outcome][some].astype(np.intp), each)
            heaviest = max(heaviest, lightest[lightest < np.inf].max(initial=0))
        total = np.einsum("i,i->", sample.weight, evidence.importance)
        evidence.sizes[key] = float(heaviest / total) if total > 0 and not sample.exact else 0.0
    part = law.rows.weight[law.rows.mask(conditions)].sum() / law.rows.weight.sum()
    return float(part / evidence.sizes[key]) if part > 0 and evidence.sizes[key] > 0 else math.inf


def over_outcomes(term: Mean, rows: Rows, unknown: Iterable[Expr]) -> tuple[float, float] | None:
    """The mean of each row's least and greatest value, whatever its `unknown` finite values were.

    A sure model's rare mistake has a large log loss, and this knows it before one is seen.
    """
    read = set(walk([term.of]))
    finite = [expr for expr in unknown if expr.type.finite and expr in read]
    if not finite or (count := math.prod(len(expr.type.levels) for expr in finite)) > VALUES_TRIED / 10:
        return None
    live = np.flatnonzero((rows.weight > 0) & rows.mask(filter(rows.has, term.given)))
    some = rows.take(live[:: 1 + len(live) * count // VALUES_TRIED])
    if not len(some) or not (options := crossed(some, every_combination(finite))).has(term.of):
        return None
    if not np.isfinite(values := options.numbers(term.of).reshape(len(some), count)).all():
        return None
    low, high = np.average([values.min(axis=1), values.max(axis=1)], axis=1, weights=some.weight)
    return float(low), float(high)


def _upset(term: Term, law: Law) -> float:
    if not isinstance(term, Curve) or (upset := CURVES[term.name].upset) is None:
        return 0.0
    positive, negative = weights_by_score(term, law.rows)
    weight = negative.sum() / (1 + rows_meeting(law, (op("not", term.label), *term.given)))
    if is_wide(term):  # the worst row seen stands in for any that is no heavier than a positive
        weight -= positive.sum() / (1 + rows_meeting(law, (term.label, *term.given)))
    if weight <= 0:
        return 0.0
    is_modelled = bool((law.rows.weight < 0).any())  # an outcome model's variance allows for most of it
    used = np.isfinite(scores := score_order(term, law.rows)[0])
    return UPSETS[is_modelled] * upset(scores[used], positive[used], negative[used], weight)


def _over_labels(term: Curve, law: Law, value: float) -> tuple[float, float]:
    """Where a curve would go, to first order, if the rarer class were typical rows with their worst label."""
    scores, (positive, negative) = score_order(term, law.rows)[0], weights_by_score(term, law.rows)
    used = np.isfinite(scores)
    slopes = np.array(
        CURVES[term.name].slopes(scores[used], positive[used], negative[used], term.setting, value)
    )
    ends = np.average(np.sort(slopes, axis=0), axis=1, weights=np.abs(positive + negative)[used])
    low, high = value + ends * min(positive.sum(), negative.sum())
    return float(low), float(high)


def worst_row(
    term: Term, law: Law, value: float, is_flat: bool, outcomes: Set[Variable]
) -> tuple[float, float]:
    """Down and up. In a sample that `is_flat`, no row differs from another, and the whole row counts.

    So it does for a mean at the end of its range, such as the sensitivity in a balanced accuracy.
    """
    low, high = map(float, limits(term))
    rows = fewest_rows(law, term, is_flat)
    counts = _heavy_rows, _rows_of_the_heaviest_class
    heavy = min(rows, *(count(law, event, outcomes) for event in conditions_of(term) for count in counts))
    if is_wide(term):
        least = min(high - low, 1) * is_flat
        low, high = value - least, value + least
        if isinstance(term, Mean) and rows < math.inf:
            low, high = over_outcomes(term, law.rows, law.rows.columns) or (low, high)
        elif isinstance(term, Curve) and heavy < rows:
            low, high = _over_labels(term, law, value)
    is_at_an_end = not is_wide(term) and min(abs(value - low), abs(high - value)) < 1e-9
    spared = 0 if is_flat or rows < 1 or (is_at_an_end and isinstance(term, Mean)) else 1 - UNSEEN_ROW
    weight = 1 / (heavy + 1) - spared / (rows + 1)
    return max(weight * (value - low), _upset(term, law)), weight * (high - value)


def is_paired(term: Term, point: Point, slopes: Mapping[Expr, float]) -> bool:
    """Whether a graded measure of one model is set against another's, on the same rows.

    A row that is bad for one is then about as bad for the other. A count has no such degrees.
    """

    def is_graded(term: Term) -> bool:
        return not (isinstance(term, Mean) and term.of.type.finite)

    return is_graded(term) and any(
        law is point.laws[term]
        and is_graded(other)
        and slopes.get(other, 0) * slopes[term] < 0
        and len(set(base_variables([term])) ^ set(base_variables([other]))) > 1
        for other, law in point.laws.items()
    )


def _is_tame(term: Term) -> bool:
    """A curve, or a loss of chances and outcomes: neither has a heavy tail of its own."""
    variables = base_variables([term])
    chances = [v for v in variables if v.type.limits == (0, 1)]
    finite = [v for v in variables if v.type.finite]
    return isinstance(term, Curve) or (bool(finite) and len(finite + chances) == len(variables))


def beyond_seen(point: Point, pulls: Array) -> float:
    """Where no worst row exists, the worst seen stands in for it (Fay and Feuer, 1997).

    A heavy tail holds more than that: as much as a power law fitted to it (Hill, 1975). That is reckoned
    from the second row, because a sample with one wild row has a wide interval already. Most tails are
    lighter than a power law far out, and the more rows have been seen, the more it overstates what is left.
    """
    if all(map(_is_tame, filter(is_wide, point.laws))):
        return UNSEEN_ROW * float(pulls[0])
    worst = WORST_SEEN * float(pulls[0])
    if len(pulls) < 8 or not pulls[-1]:
        return worst
    heaviness = min(float(np.log(pulls[:-1] / pulls[-1]).mean()), 0.8)
    rows = min(fewest_rows(law, term, False) for term, law in point.laws.items())
    trust = min((FEW_ROWS / max(rows, 1)) ** FADING, 1.2)
    return max(worst, BEYOND_SEEN * trust * heaviness / (1 - heaviness) * float(pulls[1]))


def unseen_classes(point: Point) -> tuple[float, float]:
    """Down and up. An average leaves out a class with no rows, which may only be rare, and score 0 or 1."""
    values, slopes, found = point.measured.values, point.measured.sensitivities(), np.zeros(2)
    for part in arithmetic_parts(point.quantity):
        if isinstance(part, Op) and part.name == "average" and part in values:
            seen = [arg for arg in part.args if arg in values]
            wanted = terms(part)
            shared = tuple(c for c in wanted[0].given if all(c in term.given for term in wanted))
            if len(seen) < len(part.args) and rows_meeting(
                point.laws[wanted[0]], shared
            ) < ROWS_TO_RULE_OUT * len(part.args):
                moves = slopes[part] * (1 - len(seen) / len(part.args)) * (np.arange(2) - float(values[part]))
                found += -moves.min(), moves.max()
    return float(found[0]), float(found[1])
