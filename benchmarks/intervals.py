"""How often the intervals cover the truth, and how wide they are, in each simulated scenario.

    python benchmarks/intervals.py [--sizes 200:200,2000:100,20000:30] [--only TEXT]

A size is the rows on each side, then the number of runs. Among so many figures some fall under 93% by chance,
so those are listed that a binomial test puts there at the 1% level. Width is the mean width of identified
intervals over 3.92 times the root mean squared error: 1 is as narrow as a normal interval could be. A
chi-squared test at that level says which widths are too large for chance.

The truth is from one large population, whose own error can show at 20,000 rows. POPULATIONS=6 averages six.
"""

import argparse
import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.special import bdtr, chdtr

from scenarios import SCENARIOS

AIM, WIDEST, CHANCE = 0.93, 1.3, 0.01


def study(name, size, runs, claims=None):
    """For each claim: its coverage, relative width and mean width; and the shares of runs identified
    and refuted.
    """
    scenario = SCENARIOS[name]
    claims = claims or list(scenario.truth)
    reports = [scenario.run(size, seed, claims).claims for seed in range(runs)]
    found = {}
    for place, claim in enumerate(claims):
        truth, answers = (
            scenario.truth[claim],
            [report[place] for report in reports if report[place].interval],
        )
        ends, points = (
            np.array([a.interval for a in answers]).reshape(-1, 2),
            [a for a in answers if a.value is not None],
        )
        errors, widths = (
            np.array([a.value - truth for a in points]),
            np.array([a.interval[1] - a.interval[0] for a in points]),
        )
        relative = (
            np.mean(widths) / (3.92 * np.sqrt(np.mean(errors**2))) if len(points) > runs / 2 else np.nan
        )
        covered = (ends[:, 0] <= truth) & (truth <= ends[:, 1])
        found[claim] = (
            (covered.mean(), relative, np.diff(ends).mean(), len(answers) / runs)
            if answers
            else (np.nan,) * 3 + (0,)
        )
    verdicts = [{answer.verdict for answer in report} for report in reports]
    return (
        found,
        np.mean([not kinds & {"bounded", "impossible"} for kinds in verdicts]),
        np.mean(["refuted" in kinds for kinds in verdicts]),
    )


def row_for(name, sizes):
    """The table's row, tallies for the summary, and a line for each figure that misses its aim."""
    tally, misses, sharp = Counter(), [], SCENARIOS[name].sharp_accuracy_width
    means, widths, identified, hits, answers = [], [], [], Counter(), Counter()
    for size, runs in sizes:
        found, stayed, refuted = study(name, size, runs)
        found = {claim: figures for claim, figures in found.items() if figures[3]}
        relative = {claim: figures[1] for claim, figures in found.items() if not np.isnan(figures[1])}
        for claim, (coverage, width, _, answered) in found.items():
            count = round(answered * runs)
            hits[claim] += (covered := round(coverage * count))
            answers[claim] += count
            is_short = bdtr(covered, count, AIM) < CHANCE
            misses += [f"short: {name}, {size}: {claim} {coverage:.1%}"] * bool(is_short)
            misses += [f"wide: {name}, {size}: {claim} {width:.2f}"] * bool(width > WIDEST)
            is_clear = width > WIDEST and chdtr(count, count * (WIDEST / width) ** 2) < CHANCE
            misses += [f"clearly wide: {name}, {size}: {claim} {width:.2f}"] * bool(is_clear)
            tally.update(figures=1, short=int(is_short), wide=int(width > WIDEST), clear=int(is_clear))
        tally.update(runs=runs, refuted=round(refuted * runs), widths=len(relative))
        means.append(f"{100 * np.mean([figures[0] for figures in found.values()]):.1f}")
        identified.append(stayed)
        if sharp:
            widths.append(f"{found['accuracy'][2] - sharp:+.3f}")
        elif not SCENARIOS[name].bounded:
            widths.append(f"{np.median(list(relative.values())):.2f}" if relative else "-")
    tally.update(hits=hits.total(), answers=answers.total())
    worst = min(hits[claim] / answers[claim] for claim in answers)
    cells = name, " / ".join(means), f"{100 * worst:.1f}", " / ".join(widths), f"{identified[0]:.0%}"
    return f"| {' | '.join(cells)} |", tally, misses


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", default="200:200,2000:100,20000:30")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    sizes = [tuple(map(int, size.split(":"))) for size in options.sizes.split(",")]
    names = [name for name in SCENARIOS if any(part in name for part in options.only.split("|"))]
    print(f"| Scenario | Mean coverage, % | Worst metric, % | Width | Identified at {sizes[0][0]} |")
    print("| --- " * 5 + "|")
    total, misses = Counter(), []
    with ProcessPoolExecutor() as pool:
        for row, tally, own in pool.map(partial(row_for, sizes=sizes), names):
            print(row, flush=True)
            total.update(tally)
            misses += own
    print(
        f"\nIn {total['runs']:,} runs, {total['hits'] / total['answers']:.1%} of intervals covered;",
        f"{total['refuted']} true specs were refuted.",
        f"Of {total['figures']:,} coverages, {total['short']} are short of {AIM:.0%}.",
        f"Of {total['widths']:,} widths, {total['wide']} pass {WIDEST}, {total['clear']} beyond chance.",
    )
    print(*sorted(misses), sep="\n")


if __name__ == "__main__":
    main()
