"""Independent samples of one domain that show the same things are one larger sample."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from shiftspec.law.rows import stack
from shiftspec.law.sample import Sample
from shiftspec.plan import Observation
from shiftspec.tables.reading import Data


def _joined(parts: Sequence[Sample]) -> Sample:
    """Each part weighs as many rows as it is worth."""
    worth = np.array([part.effective_size(np.ones(len(part))) / part.size for part in parts])
    scales = worth * sum(part.size for part in parts) / (worth @ [part.size for part in parts])
    shared = [expr for expr in parts[0].rows.columns if all(expr in part.rows.columns for part in parts)]
    clusters, taken = [], 0
    for part in parts:
        clusters.append(taken + (np.arange(len(part)) if part.cluster is None else part.cluster))
        taken = int(clusters[-1].max()) + 1
    return Sample(
        parts[0].name,
        stack([part.rows.weighted(part.weight * k) for part, k in zip(parts, scales, strict=True)], shared),
        np.concatenate([part.count for part in parts]),
        np.concatenate([part.squares * k**2 for part, k in zip(parts, scales, strict=True)]),
        np.concatenate(clusters) if any(part.cluster is not None for part in parts) else None,
    )


def pooled(data: Data) -> Data:
    """Each keeps the name of its first part. Blanks, and rows that shaped a model, keep a sample apart."""
    domains = {design.name: domain.name for domain in data.spec.domains for design in domain.samples}
    fitted = {model.fitted_on for model in data.spec.models.values()}
    has_clusters = any(s.cluster is not None for s in data.samples.values())
    alike: dict[object, list[Observation]] = {}
    for seen in data.observations:
        sample = data.samples.get(seen.name)
        is_apart = sample is None or seen.blank or seen.name in fitted
        is_counted = sample is not None and sample.size > len(sample)
        kind = domains[seen.name], frozenset(seen.variables), frozenset(seen.selected_on)
        alike.setdefault(seen.name if is_apart or (is_counted and has_clusters) else kind, []).append(seen)
    samples = dict(data.samples)
    for parts in (parts for parts in alike.values() if len(parts) > 1):
        samples[parts[0].name] = _joined([samples.pop(seen.name) for seen in parts])
    return evolve(data, samples=samples, observations=tuple(parts[0] for parts in alike.values()))
