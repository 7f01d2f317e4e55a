"""Where the target has mass and the source's sample has, in effect, no rows.

A region with no source rows is a gap if its target rows are too many to be chance, and either weigh more than
sampling error does or begin abruptly. The thin end of a smooth tail is neither: its rows are strays, which
widen the interval and leave the verdict alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations, product

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.boxes import Side, best_boxes, depth_in, sides_of
from shiftspec.estimate.gap_words import box_in_words, cells_in_words, holes_in_words, region_in_words
from shiftspec.estimate.holes import NARROWEST_HOLE, Holes
from shiftspec.estimate.rival import Rival
from shiftspec.estimate.rounding import rounded_alike
from shiftspec.estimate.surfaces import empty_surface
from shiftspec.language.expr import Expr
from shiftspec.language.printing import show
from shiftspec.law.cells import comparable
from shiftspec.law.rows import Array, Rows, shared_groups
from shiftspec.law.sample import Sample
from shiftspec.learn.encoding import Encoder
from shiftspec.learn.fitting import Predictor, discriminate

SEED = 0
RISK = 0.01
SHELL = 10  # source rows just outside a region, against which its edge is judged
WEIGHTY = 2.7  # times 1 / sqrt(source rows)
LEFT_OVER = 0.6  # likewise: what a simpler shape may leave out of a fitted edge
ABRUPT = 2.2
MOST_UNSEEN = 0.15  # of the target: so much at new levels is a gap, even if few clusters leave it to chance
ROUNDS = 6
SEARCHED_ROWS, FITTED_ROWS = 8000, 3000


@frozen(eq=False)
class Gap:
    """Masks over the target's rows."""

    mask: Array
    strays: Array
    # Beyond the source in any one variable: too few to matter overall, but perhaps all of a subgroup.
    fringe: Array
    regions: tuple[str, ...]


@frozen(eq=False)
class Finding:
    mask: Array
    is_gap: bool
    describe: Callable[[], str]


@frozen(eq=False, slots=False)
class _Search:
    target: Sample
    donor: Sample
    given: Sequence[Expr]
    seed: int

    @property
    def classifier(self) -> Predictor:
        return discriminate(self.donor, self.target, self.given, self.seed)

    @cached_property
    def rival(self) -> Rival:
        return Rival(evolve(self.classifier.training, most=FITTED_ROWS), self.classifier.regressions[0].faint)

    @cached_property
    def lent(self) -> Array:
        return self.donor.count if self.donor.weight.min() > 0 else self.donor.count * (self.donor.weight > 0)

    def units(self, sample: Sample, mask: Array | None = None) -> float:
        """Independent draws: clusters if there are any."""
        if sample.cluster is None:
            return sample.size if mask is None else float(sample.count[mask].sum())
        return float(np.count_nonzero(np.bincount(sample.cluster if mask is None else sample.cluster[mask])))

    @cached_property
    def sizes(self) -> tuple[float, float]:
        return (1e12 if self.donor.exact else self.units(self.donor)), (
            1e4 if self.target.exact else self.units(self.target)
        )

    def too_many(self, regions: float, likelier: float = 1) -> float:
        """Target rows that chance would not put in any of so many empty regions, even if each were
        `likelier` there.
        """
        lent, wanted = self.sizes
        return math.log(regions / RISK) / math.log1p(lent / (wanted * likelier))

    def share(self, mask: Array) -> float:
        return float(self.target.weight[mask].sum() / self.target.weight.sum())

    def count(self, mask: Array) -> float:
        return self.share(mask) * 1e4 if self.target.exact else self.units(self.target, mask)

    def empty_cells(self, exprs: Sequence[Expr], taken: Array, regions: int) -> Finding:
        mine, theirs, count = shared_groups(self.target.rows, self.donor.rows, exprs)
        lent = np.bincount(theirs, self.lent, count)
        unseen = (lent == 0)[mine] & ~taken
        wanted = (
            np.bincount(mine[unseen], self.target.count[unseen], count)
            * self.count(unseen)
            / max(self.target.count[unseen].sum(), 1e-300)
        )
        if self.target.cluster is not None:
            pairs = np.unique(
                mine[unseen] * (int(self.target.cluster.max()) + 1) + self.target.cluster[unseen]
            )
            wanted = np.bincount(pairs // (int(self.target.cluster.max()) + 1), minlength=count).astype(float)
        likelier = 1 if len(exprs) == 1 else 3
        large = (wanted >= self.too_many(count * regions, likelier))[mine] & unseen
        # Many small cells can add up. The source's lone rows say how much unseen mass to expect (Good, 1953).
        expected = ((lent == 1).sum() + 1) / self.sizes[0]
        together = (
            self.count(unseen) >= self.too_many(regions, likelier)
            and self.share(unseen) > 4 * likelier * expected
        )
        is_plain = len(exprs) == 1 and self.share(unseen) >= MOST_UNSEEN
        mask = unseen if together or is_plain or self.donor.exact else large
        if len(exprs) > 1 and self.share(mask) < 0.5 / math.sqrt(self.sizes[0]):
            mask = mask & False
        return Finding(
            mask if mask.any() else unseen,
            bool(mask.any()),
            lambda: cells_in_words(self.target.rows.take(mask), exprs),
        )

    def beyond(self, lent: Array, wanted: Array, regions: float, chosen: bool) -> tuple[float, bool] | None:
        """Given how deep each row is in some region: the depth past which the source has, in effect, no rows.

        Also whether that makes a gap. A `chosen` region was fitted to these very rows, and must show more.
        """
        counts = self.lent
        if (cluster := self.donor.cluster) is not None:  # each counts once, at its deepest row
            lent, by_row = np.full(cluster.max() + 1, -np.inf), lent
            np.maximum.at(lent, cluster[counts > 0], by_row[counts > 0])
            counts = np.ones(len(lent))
        top = np.argpartition(-lent, min(SHELL + 3, len(lent) - 1))[: SHELL + 4]
        top = top[np.argsort(-lent[top])]
        deepest = np.repeat(lent[top], np.clip(counts[top], 0, SHELL + 4).astype(int))
        deepest = np.append(deepest, [-np.inf] * (SHELL + 4))
        for inside in range(3):
            mask = wanted > deepest[inside]
            count, more = self.count(mask), (1 + inside) * (1 + chosen / 4)
            if count >= self.too_many(regions) * (1 + inside / 2):
                shell = self.count(wanted > deepest[inside + SHELL]) - count
                if self.share(mask) >= more * WEIGHTY / math.sqrt(self.sizes[0]) or count >= (
                    1 + inside
                ) * ABRUPT * (shell + 1):
                    return float(deepest[inside]), True
        return (float(deepest[0]), False) if (wanted > deepest[0]).any() else None

    def in_box(self, sides: Sequence[Side], regions: float) -> Finding | None:
        wanted = depth_in(sides, self.target.rows)
        found = self.beyond(
            depth_in(sides, self.donor.rows), wanted, regions, len({side.expr for side in sides}) > 1
        )
        return found and Finding(
            wanted > found[0], found[1], lambda: box_in_words(self.target.rows, sides, found[0])
        )

    def scattered(self, expr: Expr, holes: Holes) -> Iterator[Finding]:
        samples = self.donor, self.target
        if not holes.scattered().any() or any(sample.exact for sample in samples):
            return
        # Neither the bins of a counted table nor the rows of one cluster are repeated values.
        columns = comparable(expr, samples)
        exact = Holes(*(np.sort(_draws(s, values)) for s, values in zip(samples, columns, strict=True)))
        if (mask := exact.inside(exact.scattered(), *columns)).any():
            yield Finding(mask, True, partial(holes_in_words, self.target.rows, expr, mask))

    def ranges(self, reals: Sequence[Expr]) -> Iterator[Finding]:
        """Each tail of each variable, and its holes."""
        for expr in reals:
            lent, wanted = self.donor.rows[expr], self.target.rows[expr]
            if np.isnan(wanted).any() and not np.isnan(lent).any():
                blank = np.isnan(wanted)
                yield Finding(
                    blank,
                    self.count(blank) >= self.too_many(len(reals)),
                    partial(str, f"missing({show(expr)})"),
                )
            few, some = (
                np.sort(s.rows[expr][s.glance(4 * SEARCHED_ROWS)]) for s in (self.donor, self.target)
            )
            few, some = few[~np.isnan(few)], some[~np.isnan(some)]
            if len(some) and not len(few):
                known = ~np.isnan(wanted)
                yield Finding(
                    known,
                    self.count(known) >= self.too_many(len(reals)),
                    partial(str, f"not missing({show(expr)})"),
                )
            if not len(few) or not len(some):
                continue
            options = [
                [Side(expr, sign, 0.0, 1.0)]
                for sign in (1, -1)
                if len(few) >= len(lent)
                or (sign * some > sign * few[-3 if sign > 0 else 2 % len(few)]).sum() > 25
                or len(few) < 4
            ]
            if ends := (holes := Holes(few, some)).fullest():
                options.append([Side(expr, 1, ends[0], 1.0), Side(expr, -1, ends[1], 1.0)])
            yield from self.scattered(expr, holes)
            yield from filter(
                None,
                (
                    self.in_box(sides, 2 * len(reals) if len(sides) == 1 else len(few) * len(reals))
                    for sides in options
                ),
            )

    def boxes(self, given: Sequence[Expr]) -> Iterator[Finding]:
        few, some = (
            sample.rows.take(sample.glance(SEARCHED_ROWS), given) for sample in (self.donor, self.target)
        )
        sides = sides_of(given, few, some)
        for box, held in best_boxes(sides, few, some):
            if held * self.sizes[1] >= self.too_many(len(sides)) and held * len(some) >= 12:
                found = self.in_box(box, len(sides) ** len(box) / math.factorial(len(box)))
                if found and found.is_gap and self.beats_a_tilt(box, found.mask):
                    yield found

    def beats_a_tilt(self, box: Sequence[Side], mask: Array) -> bool:
        rival = (
            evolve(self.rival, training=self.classifier.training) if self.share(mask) < 0.02 else self.rival
        )
        lent, wanted = (depth_in(box, sample.rows) for sample in (self.donor, self.target))
        few, some = rival.training.chosen
        depths = np.append(lent[few], wanted[some])
        return rival.loses_to(depths, depths >= wanted[mask].min(), rival.price(len(box) + 1, len(box)))

    def off_trend(self, reals: Sequence[Expr]) -> Iterator[Finding]:
        """Each variable's distance from its regression on the others: the way out of a band of
        correlated values.
        """
        few, some = (
            np.column_stack([s.rows[e][s.glance(SEARCHED_ROWS)] for e in reals])
            for s in (self.donor, self.target)
        )
        few = few[~np.isnan(few).any(axis=1)]
        if len(few) < 20 * len(reals):
            return
        centre, scale = few.mean(axis=0), few.std(axis=0) + 1e-12
        few, some = (few - centre) / scale, np.nan_to_num((some - centre) / scale)
        directions = np.linalg.inv(few.T @ few / len(few) + 1e-6 * np.eye(len(reals)))
        for place, sign in product(np.flatnonzero(np.diag(directions) > 1.3), (1, -1)):
            direction = sign * directions[place]
            if (some @ direction > np.sort(few @ direction)[-3]).sum() >= 10:
                lent, wanted = (
                    np.fmax(
                        sum(s.rows[e] * k for e, k in zip(reals, direction / scale, strict=True)), -np.inf
                    )
                    for s in (self.donor, self.target)
                )
                if found := self.beyond(lent, wanted, 2 * len(reals), chosen=True):
                    partner = reals[int(np.argsort(-np.abs(direction) * (np.arange(len(reals)) != place))[0])]
                    words = (
                        f"{show(reals[int(place)])} is {'higher' if sign > 0 else 'lower'} than the source "
                        f"ever has it for such values of {show(partner)}"
                    )
                    yield Finding(wanted > found[0], found[1], partial(str, words))

    def past_a_surface(self, others: Sequence[Finding]) -> Finding | None:
        """A gap that was found in another way may be only a piece, so the search also starts from there."""
        hints = [np.ones(len(self.target), bool), *(other.mask for other in others if other.is_gap)]
        for hint in hints[:2]:
            if (found := empty_surface(self.rival, self.classifier.training, hint)) and found[0].any():
                mask, shaping = found[0], [expr for expr in self.given if expr in found[1]]
                return Finding(
                    mask, True, partial(region_in_words, self.target.rows, self.donor.rows, mask, shaping)
                )
        return None

    def learnt(self) -> Finding | None:
        """The top of a fitted density ratio: a region of any shape."""
        predictor = self.classifier
        lent, wanted = (margins[:, 0] for margins in predictor.held_out)
        if len(wanted) < len(self.target) and (wanted > np.sort(lent)[-3]).mean() < 0.002:
            return None
        lent, wanted = (predictor.own_margins(side)[:, 0] for side in (0, 1))
        found = self.beyond(lent, wanted, 10, chosen=True)
        if (
            found
            and predictor.training.encoder.is_real.sum() <= 3
            and _is_among(predictor.training.encoder, self.target.rows, wanted > found[0], self.donor.rows)
        ):
            return None
        return found and Finding(
            wanted > found[0],
            found[1],
            lambda: region_in_words(self.target.rows, self.donor.rows, wanted > found[0], self.given),
        )


def _draws(sample: Sample, values: Array) -> Array:
    some = sample.glance(4 * SEARCHED_ROWS)
    drawn = (
        values[some] if sample.cluster is None else np.unique([values[some], sample.cluster[some]], axis=1)[0]
    )
    return np.asarray(drawn[~np.isnan(drawn)])


def _is_among(encoder: Encoder, target: Rows, mask: Array, donor: Rows) -> bool:
    """Values that were rounded in one table stand out to a classifier, yet lie right beside the other's."""
    rows = np.flatnonzero(mask)
    these, those = (
        encoder(target, rows[:: max(1, len(rows) // 200)]),
        encoder(donor, slice(None, None, max(1, len(donor) // 4000))),
    )
    distances = (these**2).sum(axis=0)[:, None] + (those**2).sum(axis=0) - 2 * these.T @ those
    return bool(
        np.median(np.sort(distances, axis=1)[:, min(4, those.shape[1] - 1)]) < (NARROWEST_HOLE / 3) ** 2
    )


def find_gap(target: Sample, donor: Sample, given: Sequence[Expr], seed: int) -> Gap:
    mask, strays, fringe = (np.zeros(len(target), bool) for _ in range(3))
    regions: list[str] = []
    finite, reals = (
        [e for e in given if e.type.finite],
        [e for e in given if not e.type.finite and not e.type.vector],
    )
    target, donor = rounded_alike([target, donor], reals)
    together = list(combinations(finite[:12], 2)) + [tuple(finite)] * (len(finite) > 2)
    search = _Search(target, donor, given, seed)
    for exprs, among in [
        *(((expr,), len(finite)) for expr in finite),
        *((exprs, len(together)) for exprs in together),
    ]:
        found = search.empty_cells(exprs, mask, among)
        if found.is_gap:
            regions.append(found.describe())
        (mask if found.is_gap else strays if len(exprs) == 1 else fringe)[found.mask] = True
    for _ in range(ROUNDS * (len(finite) < len(given))):
        rest = np.flatnonzero(~mask)
        if not target.weight[rest].any():
            mask[rest] = True
            break
        search = _Search(target.subset(~mask), donor, given, seed)
        tails = list(search.ranges(reals))
        findings = (
            tails
            if any(f.is_gap for f in tails) or len(given) < 2
            else [
                *tails,
                *search.boxes([*reals, *finite]),
                *(search.off_trend(reals) if len(reals) > 1 else ()),
            ]
        )
        shaped = surface = None
        if (len(given) > 1 or not reals) and not (
            donor.exact or target.exact or any(f.is_gap for f in tails)
        ):
            shaped, surface = search.learnt(), search.past_a_surface(findings)
        gaps = [found for found in (*findings, shaped, surface) if found and found.is_gap]
        if not gaps:
            for found in tails:
                fringe[rest[found.mask]] = True
            for found in tails if len(given) == 1 else filter(None, [shaped]):
                strays[rest[found.mask]] = True
            break
        # A box reads better than a fitted region, so it wins unless it is clearly smaller.
        best = max(gaps, key=lambda found: search.share(found.mask) * (1 if found in findings else 0.8))
        if surface and search.share(surface.mask & ~best.mask) > LEFT_OVER / math.sqrt(search.sizes[0]):
            best = max(best, surface, key=lambda found: search.share(found.mask))
        regions.append(best.describe())
        mask[rest[best.mask]] = True
    return Gap(mask, strays & ~mask, (fringe | strays) & ~mask, tuple(dict.fromkeys(regions)))
