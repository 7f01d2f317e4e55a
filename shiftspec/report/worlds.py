"""Two worlds side by side, with the cells that differ marked."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from shiftspec.findings import Bounded, Cell

MOST_ROWS, MOST_VARIABLES = 12, 4


@frozen
class Comparison:
    names: Sequence[str]
    columns: Sequence[str]
    # values, probabilities, whether the worlds differ
    rows: Sequence[tuple[Sequence[str], Sequence[float], bool]]
    left_out: int


def _label(value: Any) -> str:
    return (
        f"{value:.3g}"
        if isinstance(value, float)
        else "(" + " ".join(f"{v:.1f}" for v in value[:4]) + ")"
        if isinstance(value, list)
        else str(value)
    )


def _summed(cells: Sequence[Cell], names: Sequence[str]) -> dict[tuple[str, ...], float]:
    found: dict[tuple[str, ...], float] = {}
    for cell in cells:
        key = tuple(_label(cell.at[name]) for name in names)
        found[key] = found.get(key, 0) + cell.p
    return found


def comparison(finding: Bounded) -> Comparison:
    first, second = finding.worlds
    names = [name for name in finding.shown if name in first.target[0].at][-MOST_VARIABLES:]
    sources, targets = (
        [_summed(getattr(world, side), names) for world in (first, second)] for side in ("source", "target")
    )

    def differ(tables: Sequence[dict[tuple[str, ...], float]], key: tuple[str, ...]) -> bool:
        return abs(tables[0].get(key, 0) - tables[1].get(key, 0)) >= 5e-4

    keys = sorted({key for table in (*sources, *targets) for key, chance in table.items() if chance >= 5e-4})
    same_source = not any(differ(sources, key) for key in keys)
    tables = [*sources[: 1 if same_source else 2], *targets]
    columns = [*(["source"] if same_source else ["source A", "source B"]), "target A", "target B"]
    kept = set(
        sorted(keys, key=lambda key: -abs(targets[0].get(key, 0) - targets[1].get(key, 0)))[:MOST_ROWS]
    )
    rows = [
        (key, [table.get(key, 0) for table in tables], differ(sources, key) or differ(targets, key))
        for key in keys
        if key in kept
    ]
    return Comparison(names, columns, rows, len(keys) - len(rows))
