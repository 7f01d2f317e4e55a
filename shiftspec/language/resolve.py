"""A syntax tree to a `Spec`, or every error in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftspec.language.assumptions import assumption
from shiftspec.language.claims import claim
from shiftspec.language.declarations import declare_all
from shiftspec.language.diagnostics import Diagnostic, Span, SpecError, fault
from shiftspec.language.domains import domain
from shiftspec.language.expressions import Expressions
from shiftspec.language.models import declare_objectives
from shiftspec.language.parser import LONGEST_SPEC, MOST_ERRORS, Node, Syntax, syntax_of
from shiftspec.language.scope import Scope
from shiftspec.language.spec import Assumption, Claim, Domain, Spec


def parse(text: str, path: str = "<spec>", folder: Path = Path()) -> Spec:
    """Read a spec from text. Its data files are looked for in `folder`."""
    return resolve(syntax_of(text, path), folder)


def load(path: Path) -> Spec:
    return parse(read_text(path), str(path), path.parent)


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            return file.read(LONGEST_SPEC + 1)
    except OSError as error:
        raise fault("unreadable-spec", f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise fault("unreadable-spec", f"{path} is not UTF-8 text", hint="save the spec as UTF-8") from None


def resolve(
    syntax: Syntax,
    folder: Path,
    found: Mapping[str, tuple[Any, ...]] | None = None,
    fitted: Mapping[str, Any] | None = None,
) -> Spec:
    """With what was `found` in the rows, categories and bins get their final levels."""
    scope = Scope(syntax, found or {}, fitted or {}, closed=False)
    spec = _resolve(scope, folder)
    for model in spec.models.values():
        if found is None and model.outcome.type.open:  # until the rows are read, classes need stand-ins
            known = scope.mentioned.setdefault(model.outcome.name, {})
            known |= dict.fromkeys(f"(class {k + 1})" for k in range(len(known), max(3, len(known) + 1)))
    if scope.mentioned or found is not None:  # a category's type must list every level that the spec names
        scope = Scope(syntax, scope.found, scope.fitted, found is not None, scope.mentioned)
        spec = _resolve(scope, folder)
    if errors := dict.fromkeys([*syntax.errors, *scope.errors]):
        raise SpecError(*sorted(errors, key=lambda error: error.span.start)[:MOST_ERRORS])
    return spec


def refitted(spec: Spec, fitted: Mapping[str, Any]) -> Spec:
    return resolve(spec.syntax, spec.folder, spec.found, {**spec.fitted, **fitted})


def _resolve(scope: Scope, folder: Path) -> Spec:
    def statements(*kinds: str) -> list[Node]:
        return [node for node in scope.syntax.statements if node.data in kinds]

    declare_all(scope, statements("variable", "group", "let", "model"))
    domains = _domains(scope, statements("source", "target"))
    declare_objectives(scope, statements("model"))
    for line in (line for node in statements("model") for line in node.lines("fitted_on")):
        samples = [design.name for found in domains for design in found.samples]
        with scope.recovering():
            if line.children[0] not in samples:
                raise scope.unknown("sample", line.children[0], samples)
    assumptions: dict[str, Assumption] = {}
    claims: dict[str, Claim] = {}
    labels: dict[str, dict[str, Span]] = {"assume": {}, "claim": {}}
    for node in statements("assume", "claim"):
        with scope.recovering():
            if node.children[0] is not None:
                scope.declare(node.children[0].children[0], labels[node.data])
            if node.data == "assume":
                assumed = assumption(scope, node)
                assumptions.setdefault(assumed.name, assumed)
            else:
                claimed = claim(scope, node)
                claims.setdefault(claimed.name, claimed)
    confidence = 0.95
    for node in scope.lines(statements("confidence")).get("confidence", ()):
        with scope.recovering():
            confidence = float(Expressions(scope).constant(node.children[0]))
            if not 0.5 <= confidence <= 0.999999:
                raise scope.fault(
                    "out-of-range",
                    "confidence must be at least 50% and under 100%",
                    node,
                    "write `confidence 95%`",
                )
    return Spec(
        scope.syntax,
        folder,
        scope.variables,
        scope.models,
        next((d for d in domains if d.role == "source"), None),
        tuple(d for d in domains if d.role == "target"),
        tuple(assumptions.values()),
        tuple(claims.values()),
        confidence,
        scope.groups,
        scope.found if scope.closed else None,
        scope.fitted,
    )


def _domains(scope: Scope, nodes: list[Node]) -> list[Domain]:
    names: dict[str, Span] = {}
    declared = []
    for node in nodes:
        with scope.recovering():
            scope.declare(node.children[0], names)
            if node.data == "source" and "source" in scope.domains.values():
                raise scope.fault(
                    "two-sources",
                    "a spec has at most one source",
                    node.children[0],
                    "make this a `sample` of the first, or write a second spec",
                )
            scope.domains[node.children[0]] = "source" if node.data == "source" else "target"
            declared.append(node)
    if "target" not in scope.domains.values() and not scope.syntax.errors:
        scope.errors.append(
            Diagnostic(
                "no-target",
                "this spec has no target",
                Span(scope.syntax.source, 0, 0),
                "add one, as in `target clinic { }`",
            )
        )
    return [domain(scope, node, names) for node in declared]
