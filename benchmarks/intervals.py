"""How often the intervals cover the truth, and how wide they are, in each simulated scenario.

    python benchmarks/intervals.py [--sizes 200:150,2000:100,20000:30] [--again 150 600] [--only TEXT]

A size is the rows on each side, then the number of runs. Among so many figures some fall under 93% by chance,
so each that does is measured again, in fresh runs. Width is the mean width of identified intervals over 3.92
times the root mean squared error: 1 is as narrow as a normal interval could be.

The truth is from one large population, whose own error can show at 20,000 rows. POPULATIONS=6 averages six.
"""

import argparse
import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from scenarios import SCENARIOS

AIM, WIDEST = 0.93, 1.3


def study(name, size, runs, claims=None, first=0):
    """For each claim: its coverage, relative width and mean width; and the shares of runs identified
    and refuted.
    """
    scenario = SCENARIOS[name]
    claims = claims or list(scenario.truth)
    reports = [scenario.run(size, seed, claims).claims for seed in range(first, first + runs)]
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


def row_for(name, sizes, again):
    means, worst, widths, refutations, sharp = [], [], [], 0, SCENARIOS[name].sharp_accuracy_width
    too_wide, measured = [], 0
    for size, runs in sizes:
        found, identified, refuted = study(name, size, runs)
        coverage = {claim: figures[0] for claim, figures in found.items() if figures[3]}
        means.append(np.mean(list(coverage.values())))
        first = runs
        for more in again:
            if doubtful := [claim for claim, share in coverage.items() if share < AIM]:
                fresh = study(name, size, more, doubtful, first)[0]
                coverage |= {claim: figures[0] for claim, figures in fresh.items()}
                first += more
        claim = min(coverage, key=coverage.get)
        worst.append(f"{100 * coverage[claim]:.1f}" + f" `{claim}`" * bool(coverage[claim] < AIM))
        relative = {claim: figures[1] for claim, figures in found.items() if not np.isnan(figures[1])}
        if sharp:
            widths.append(f"+{found['accuracy'][2] - sharp:.3f}")
        elif relative:
            widths.append(f"{np.median(list(relative.values())):.2f}")
            too_wide += [(claim, size, width) for claim, width in relative.items() if width > WIDEST]
            measured += len(relative)
        refutations += round(refuted * runs)
        if size == sizes[0][0]:
            at_first = identified
    cells = name, " / ".join(f"{100 * mean:.1f}" for mean in means), " / ".join(worst), " / ".join(widths)
    return (
        f"| {' | '.join(cells)} | {at_first:.0%} |",
        np.average(means, weights=[runs for _, runs in sizes]),
        refutations,
        measured,
        too_wide,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", default="200:150,2000:100,20000:30")
    parser.add_argument("--again", type=int, nargs="*", default=[150, 600])
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    sizes = [tuple(map(int, size.split(":"))) for size in options.sizes.split(",")]
    names = [name for name in SCENARIOS if any(part in name for part in options.only.split("|"))]
    print(f"| Scenario | Mean coverage, % | Worst metric, % | Width | Identified at {sizes[0][0]} |")
    print("| --- " * 5 + "|")
    means, refuted, widths, wide = [], 0, 0, []
    with ProcessPoolExecutor() as pool:
        rows = pool.map(partial(row_for, sizes=sizes, again=options.again), names)
        for name, (row, mean, refutations, measured, too_wide) in zip(names, rows, strict=True):
            print(row, flush=True)
            means.append(mean)
            refuted, widths = refuted + refutations, widths + measured
            wide += [f"{name}, {size}: {claim} {width:.2f}" for claim, size, width in too_wide]
    runs = len(names) * sum(runs for _, runs in sizes)
    print(
        f"\nIn {runs:,} runs, {np.mean(means):.1%} of intervals covered; {refuted} true specs were refuted."
    )
    print(f"Of {widths:,} widths, {len(wide)} pass {WIDEST}:", *wide, sep="\n")


if __name__ == "__main__":
    main()
