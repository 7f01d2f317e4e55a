"""Independent samples of one domain that show the same things are one larger sample."""

from attrs import evolve

from shiftspec.law.joining import can_join, joined
from shiftspec.plan import Observation, shaped_a_model
from shiftspec.tables.reading import Data


def pooled(data: Data) -> Data:
    """Each keeps the name of its first part. Blanks, and rows that shaped a model, keep a sample apart."""
    domains = {design.name: domain.name for domain in data.spec.domains for design in domain.samples}
    alike: dict[object, list[Observation]] = {}
    for seen in data.observations:
        sample = data.samples.get(seen.name)
        is_apart = (
            sample is None
            or seen.blank
            or shaped_a_model(data.spec, seen)
            or not can_join(sample, data.samples.values())
        )
        kind = domains[seen.name], frozenset(seen.variables), frozenset(seen.selected_on)
        alike.setdefault(seen.name if is_apart else kind, []).append(seen)
    samples = dict(data.samples)
    for parts in (parts for parts in alike.values() if len(parts) > 1):
        samples[parts[0].name] = evolve(joined([samples.pop(seen.name) for seen in parts]), origin=None)
    return evolve(data, samples=samples, observations=tuple(parts[0] for parts in alike.values()))
