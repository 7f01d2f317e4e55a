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


def main(data):
    print(
        "| Task | Claim | Verdict | Answer | 95% interval | Truth | Covered |\n| --- | --- | --- | --- | "
        "--- | --- | --- |"
    )
    for path in sorted((Path(__file__).parent / "real").glob("*.shift")):
        text, folder = path.read_text(), data / path.name.partition(".")[0]
        truth = truths(text, folder)
        for answer in shiftspec.run(shiftspec.parse(text, folder=folder)).claims:
            ends, true = answer.interval, truth[answer.name]
            covered = "" if ends is None else "yes" if ends[0] <= true <= ends[1] else "**no**"
            print(
                f"| {path.stem} | {answer.name} | {answer.verdict} | {headline(answer)} | "
                f"{span(ends) if ends else ''} | {true:.3f} | {covered} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
