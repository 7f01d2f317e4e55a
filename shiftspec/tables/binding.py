"""Which column holds which variable. This reads headers, never rows."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from shiftspec.language.diagnostics import Diagnostic, SpecError, choices, fault, listing, suggestion
from shiftspec.language.expr import Variable, base_variables
from shiftspec.language.scope import canonical_level
from shiftspec.language.spec import Design, Domain, Join, MissingAtRandom, Spec
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Observation
from shiftspec.tables.table import Table, plain_name, table_of_frame, tables_at


@frozen(eq=False)
class Binding:
    """One sample's tables, and the column or columns of each variable in them."""

    domain: Domain
    design: Design
    tables: Sequence[Table]
    joined: Sequence[tuple[Join, Sequence[Table]]]
    columns: Mapping[Variable, Mapping[str, str]]  # a vector's components by name; otherwise one, under ""
    observed: tuple[Variable, ...]

    def holder(self, name: str) -> Table | None:
        """Of a column in both the table and a joined one, neither can be preferred."""
        keys = {plain_name(key) for join, _ in self.joined for key in join.keys}
        found = [
            table
            for table in (self.tables[0], *(tables[0] for _, tables in self.joined))
            if table.find(name, self.design.span)
        ]
        if len(found) > 1 and plain_name(name) not in keys:
            raise fault(
                "repeated-column",
                f"the column `{name}` is in both {found[0].label} and {found[1].label}",
                self.design.span,
                "rename or remove one",
            )
        return next(iter(found), None)

    @property
    def headers(self) -> list[str]:
        return [
            name
            for table in (*self.tables[:1], *(tables[0] for _, tables in self.joined))
            for name in table.header
            if name
        ]

    def require(self, name: str, variable: Variable | None = None) -> str:
        if self.holder(name) is None:
            label = listing([self.tables[0].label, *(tables[0].label for _, tables in self.joined)])
            raise fault(
                "missing-column",
                f"there is no column `{name}` in {label}",
                variable.span if variable else self.design.span,
                choices(name, self.headers),
            )
        return name


def column_name(design: Design, variable: Variable) -> str:
    return (
        dict(design.columns).get(variable.name)
        or variable.column
        or variable.name + "_*" * variable.type.vector
    )


def _components(binding: Binding, variable: Variable, classes: Sequence[str] | None) -> dict[str, str]:
    prefix, _, suffix = plain_name(column_name(binding.design, variable)).partition("*")
    found = {}
    for header in binding.headers:
        name = " ".join(header.split())
        if (
            plain_name(name).startswith(prefix)
            and plain_name(name).endswith(suffix)
            and len(name) > len(prefix + suffix)
        ):
            found[canonical_level(name[len(prefix) : len(name) - len(suffix)])] = header
    if classes is None or not found:
        return dict(sorted(found.items(), key=lambda item: item[0].casefold()))
    return {
        label: binding.require(column_name(binding.design, variable).replace("*", label), variable)
        for label in classes
    }


def online_outputs(spec: Spec) -> dict[Variable, set[Variable]]:
    """The output of each model that `updates` another, and what a target's sample must record to have it."""
    online = [
        (m, m.adaptation) for m in spec.models.values() if m.adaptation and m.adaptation.kind == "updates"
    ]
    return {
        m.output: set(base_variables([spec.models[a.base or ""].output, m.outcome, *filter(None, [a.order])]))
        for m, a in online
    }


def _with_online(spec: Spec, domain: Domain, observed: tuple[Variable, ...]) -> tuple[Variable, ...]:
    return (
        *observed,
        *(
            v
            for v, needs in online_outputs(spec).items()
            if domain.role == "target" and needs <= set(observed) and v not in observed
        ),
    )


def _bind(spec: Spec, domain: Domain, design: Design, given: Any, engine: str) -> Binding:
    extra = base_variables(expr for expr in (design.filter, domain.split) if expr is not None)
    wanted = [
        *(column_name(design, v) for v in (*spec.variables.values(), *extra)),
        *design.cluster,
        design.weight or "",
        *(k for j in design.joins for k in j.keys),
    ]
    if isinstance(given, str | PathLike):
        tables = tables_at(str(given), Path(), design.span, filter(None, wanted), engine)
    elif given is not None:
        tables = [table_of_frame(design.name, given, design.span)]
    elif design.path is not None:
        tables = tables_at(design.path, spec.folder, design.span, filter(None, wanted), engine)
    else:
        return Binding(domain, design, (), (), {}, _with_online(spec, domain, design.observes or ()))
    joined = [
        (join, tables_at(join.path, spec.folder, join.span, filter(None, wanted))) for join in design.joins
    ]
    binding = Binding(domain, design, tables, joined, {}, ())
    for join, others in joined:
        for key in join.keys:
            for table in (tables[0], *others):
                table.require(key, join.span)
    for name in (*design.cluster, *filter(None, [design.weight])):
        binding.require(name)
    required = {
        *(design.observes or ()),
        *design.selected_on,
        *extra,
        *(spec.variables[name] for name, _ in design.columns),
    }
    required |= set(base_variables(v for v in design.selected_on if design.observes is None))
    columns: dict[Variable, Mapping[str, str]] = {}
    for variable in sorted(
        dict.fromkeys([*spec.variables.values(), *extra]), key=lambda v: v.definition is not None
    ):
        name, model = column_name(design, variable), spec.models.get(variable.name)
        computable = variable.definition is not None and set(base_variables([variable])) <= columns.keys()
        listed = design.observes is None or variable in required
        if variable.type.kind == "opaque" or computable or not listed or variable in online_outputs(spec):
            continue
        if variable.type.vector:
            found = _components(
                binding,
                variable,
                None if model is None or model.outcome.type.open else model.outcome.type.known_levels,
            )
        else:
            found = {"": name} if binding.holder(name) else {}
        if found:
            columns[variable] = found
        elif variable in required:
            binding.require(name, variable)
    observed = tuple(
        v
        for v in spec.variables.values()
        if (v in columns if design.observes is None else v in (*design.observes, *design.selected_on))
    )
    return evolve(binding, columns=columns, observed=_with_online(spec, domain, observed))


def _absent(spec: Spec, bindings: Sequence[Binding]) -> Iterator[Diagnostic]:
    by_default = [b for b in bindings if b.tables and b.design.observes is None]
    spoken = {v for b in bindings for v in b.observed} | set(
        base_variables(v for b in bindings for v in b.observed)
    )
    for domain in spec.domains:
        quantities = [expanded(fact.quantity, spec.models) for fact in domain.facts]
        spoken |= {*base_variables(quantities), *(law.variable for law in domain.laws)}
    for variable in base_variables(spec.variables.values()) if by_default else ():
        if variable not in spoken and variable not in online_outputs(spec) and variable.type.kind != "opaque":
            name = column_name(by_default[0].design, variable)
            near = suggestion(name, (header for b in by_default for header in b.headers))
            yield Diagnostic(
                "missing-column",
                f"there is no column `{name}` in {listing((b.tables[0].label for b in by_default), 'or')}",
                variable.span,
                near
                or (
                    f'name its column, as in `column "..."`; or, if `{variable.name}` is not recorded, '
                    "list what is with `observes`"
                ),
            )


def bind(spec: Spec, data: Mapping[str, Any], engine: str = "duckdb") -> list[Binding]:
    names = [design.name for domain in spec.domains for design in domain.samples]
    errors = [
        Diagnostic(
            "wrong-call", f"the spec has no domain or sample called `{name}`", hint=choices(str(name), names)
        )
        for name in data
        if name not in names
    ]
    bindings = []
    for domain in spec.domains:
        for design in domain.samples:
            try:
                bindings.append(_bind(spec, domain, design, data.get(design.name), engine))
            except SpecError as error:
                errors += error.diagnostics
    if errors := errors or list(_absent(spec, bindings)):
        raise SpecError(*dict.fromkeys(errors))
    return bindings


def expected_observations(spec: Spec, bindings: Sequence[Binding]) -> list[Observation]:
    """Before the rows are read, a variable is taken to have blanks, in the first sample with it, if an
    assumption explains them.
    """
    found = []
    for binding in bindings:
        explained = [
            a.body.variable
            for a in spec.assumptions
            if isinstance(a.body, MissingAtRandom) and a.about in (None, binding.domain.name)
        ]
        if binding.observed:
            first = next(
                b
                for b in bindings
                if b.domain is binding.domain and (b is binding or not set(explained).isdisjoint(b.observed))
            )
            blank = tuple(v for v in binding.observed if v in explained and first is binding)
            found.append(
                Observation(
                    binding.design.name,
                    binding.domain.role,
                    binding.observed,
                    binding.design.selected_on,
                    blank,
                )
            )
    return found
