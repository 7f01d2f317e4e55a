"""Several samples as one."""

from collections.abc import Iterable, Sequence

import numpy as np

from shiftspec.law.rows import Array, stack
from shiftspec.law.sample import Influence, Law, Sample


def can_join(sample: Sample, others: Iterable[Sample]) -> bool:
    """A row that stands for several cannot be told apart from a cluster."""
    return sample.size == len(sample) or all(other.cluster is None for other in others)


def joined(parts: Sequence[Sample]) -> Sample:
    """Each part weighs as many rows as it is worth, and each row's influence goes back to its own part."""
    worth = np.array([part.effective_size(np.ones(len(part))) / part.size for part in parts])
    scales = worth * sum(part.size for part in parts) / (worth @ [part.size for part in parts])
    shared = [expr for expr in parts[0].rows.columns if all(expr in part.rows.columns for part in parts)]
    rows = stack([part.rows.weighted(part.weight * k) for part, k in zip(parts, scales, strict=True)], shared)
    clusters, taken = [], 0
    for part in parts:
        clusters.append(taken + (np.arange(len(part)) if part.cluster is None else part.cluster))
        taken = int(clusters[-1].max()) + 1

    def pullback(gradient: Array, influence: Influence) -> None:
        pieces = np.split(gradient, np.cumsum([len(part) for part in parts])[:-1])
        for part, scale, piece in zip(parts, scales, pieces, strict=True):
            influence.add(part, scale * piece)

    return Sample(
        parts[0].name,
        rows,
        np.concatenate([part.count for part in parts]),
        np.concatenate([part.squares * k**2 for part, k in zip(parts, scales, strict=True)]),
        np.concatenate(clusters) if any(part.cluster is not None for part in parts) else None,
        origin=Law(rows, pullback),
    )
