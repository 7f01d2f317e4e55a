"""Run the specs in real/ on real transfers, and compare each answer with the target's true labels.

    python benchmarks/real_transfers.py DATA_FOLDER

Each spec is named after its task's folder, which holds source, target and target_labels tables.
"""

import re
import sys
from pathlib import Path

import shiftspec
from shiftspec.report.figures import headline, span


def truths(text, folder):
    """The same claims, read straight from the labelled target."""
    target = re.search(r'target new { data "(.*?)"', text)[1]
    labels = Path(target).stem.replace("target", "target_labels") + ".csv"
    labelled = re.sub(r"^assume .*$", "", text, flags=re.M).replace(
        f'"{target}"', f'"{target}"; join "{labels}" on id'
    )
    return {
        answer.name: answer.value for answer in shiftspec.run(shiftspec.parse(labelled, folder=folder)).claims
    }


def warning(text, folder, answer, true):
    """Had the user claimed just enough for the truth to fail it, would the tipping point have warned?"""
    low, high = answer.interval
    claim = (
        f"{answer.name} >= {(true + low) / 2:.4f}"
        if true < low
        else f"{answer.name} <= {(true + high) / 2:.4f}"
    )
    spec = shiftspec.parse(re.sub(r"^claim .*$", "", text, flags=re.M) + f"claim {claim}", folder=folder)
    points = shiftspec.run(spec).claims[0].tipping_points
    if not points or not points[0].yardsticks:
        return f"no yardstick; tips at {points[0].at:.2f}" if points and points[0].at else "no tipping point"
    point = points[0]
    return (
        f"{'yes' if point.is_exceeded else 'no'}: tips at {point.at:.2f}, "
        f"yardstick {point.yardsticks[0].size:.2f}"
    )


def main(data):
    print(
        "| Task | Claim | Verdict | Answer | 95% interval | Truth | Covered | Warned |\n" + "| --- " * 8 + "|"
    )
    for path in sorted((Path(__file__).parent / "real").glob("*.shift")):
        text, folder = path.read_text(), data / path.name.partition(".")[0]
        truth = truths(text, folder)
        for answer in shiftspec.run(shiftspec.parse(text, folder=folder)).claims:
            ends, true = answer.interval, truth[answer.name]
            missed = ends and not ends[0] <= true <= ends[1]
            cells = [path.stem, answer.name, answer.verdict, headline(answer), span(ends) if ends else ""]
            cells += [f"{true:.3f}", "**no**" if missed else "yes" * bool(ends)]
            print(
                "|",
                " | ".join([*cells, warning(text, folder, answer, true) if missed else ""]),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
