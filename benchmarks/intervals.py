"""How often the intervals cover the truth, and how wide they are, in each simulated scenario.

    python benchmarks/intervals.py [--sizes 200:300,2000:200,20000:60] [--only TEXT] [--detail]

A size is the rows on each side, then the number of runs. Width is the mean width of identified intervals over
3.92 times the root mean squared error: 1 is as narrow as a normal interval could be.
"""

import argparse
import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from scenarios import SCENARIOS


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


def rows_for(name, sizes, detail):
    lines = []
    for size, runs in sizes:
        found, identified, refuted = study(name, size, runs)
        coverage = {claim: figures[0] for claim, figures in found.items() if figures[3]}
        widths = {claim: figures[1] for claim, figures in found.items() if not np.isnan(figures[1])}
        worst, widest = min(coverage, key=coverage.get), max(widths, key=widths.get, default=None)
        width = (
            f"{np.median(list(widths.values())):.2f} | {widths[widest]:.2f} `{widest}`" if widest else " | "
        )
        if SCENARIOS[name].sharp_accuracy_width:
            width = f"accuracy: sharp + {found['accuracy'][2] - SCENARIOS[name].sharp_accuracy_width:.3f} | "
        lines.append(
            f"| {name} | {size:,} | {runs} | {np.mean(list(coverage.values())):.1%} | {coverage[worst]:.1%} "
            f"`{worst}` | {width} | {identified:.0%} | {refuted:.1%} |"
        )
        lines += [
            "    "
            + "  ".join(
                f"{claim[:9]} {c:.2f}/{w:.2f}{f'/{n:.2f}' * (n < 0.97)}"
                for claim, (c, w, _, n) in found.items()
            )
        ] * detail
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", default="200:300,2000:200,20000:60")
    parser.add_argument("--only", default="")
    parser.add_argument("--detail", action="store_true")
    options = parser.parse_args()
    sizes = [tuple(map(int, size.split(":"))) for size in options.sizes.split(",")]
    names = [name for name in SCENARIOS if any(part in name for part in options.only.split("|"))]
    print(
        "| Scenario | Rows | Runs | Mean coverage | Worst | Median width | Widest | Identified | Refuted |\n"
        + "| --- " * 9
        + "|"
    )
    with ProcessPoolExecutor() as pool:
        for lines in pool.map(partial(rows_for, sizes=sizes, detail=options.detail), names):
            print(lines, flush=True)


if __name__ == "__main__":
    main()
