"""`variable`, `group`, `let` and `model`, resolved in the order in which they depend on each other."""

from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from attrs import evolve
from lark import Token

from shiftspec.language.diagnostics import choices
from shiftspec.language.expr import (
    BINARY,
    BLANK,
    REAL,
    Op,
    Type,
    Variable,
)
from shiftspec.language.expressions import TRUTH, Expressions, label_of
from shiftspec.language.models import declare_model
from shiftspec.language.parser import Node
from shiftspec.language.scope import Scope, unquoted


def declare_all(scope: Scope, statements: Sequence[Node]) -> None:
    derived: dict[str, Node] = {}
    for node in statements:
        for name in node.children[0].children if node.data == "variable" else node.children[:1]:
            with scope.recovering():
                scope.declare(name, scope.declared)
                if node.data != "variable":
                    derived[name] = node
    for node in statements:
        if node.data == "variable":
            with scope.recovering():
                _variables(scope, node)
    resolvers: dict[str, Callable[[Scope, Node], None]] = {
        "group": _group,
        "let": _let,
        "model": declare_model,
    }
    for name in _in_dependency_order(scope, derived):
        with scope.recovering():
            resolvers[derived[name].data](scope, derived[name])
    for name, model in scope.models.items():
        for line in derived[name].lines("abstains"):
            with scope.recovering():
                scope.models[name] = evolve(model, abstains=Expressions(scope).condition(line.children[0]))


def _in_dependency_order(scope: Scope, derived: Mapping[str, Node]) -> list[str]:
    def mentions(node: Node) -> list[str]:
        found: list[Token] = node.children[1:2] if node.data == "model" else []
        for line in node.children[1:]:
            if not isinstance(line, Token) and line.data not in ("abstains", "minimizing"):
                found += line.children if line.data in ("recalibrates", "updates") else []
                found += [
                    t
                    for part in line.iter_subtrees()
                    if part.data in ("name", "names")
                    for t in part.children
                ]
        return [name for name in found if name in derived]

    needs = {name: mentions(node) for name, node in derived.items()}
    while True:
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            scope.errors += scope.fault(
                "cycle",
                f"`{cycle[0]}` is defined through itself: {' -> '.join(cycle[:12])}",
                derived[cycle[0]].children[0],
            ).diagnostics
            needs = {
                name: [n for n in used if n not in cycle] for name, used in needs.items() if name not in cycle
            }


def _variables(scope: Scope, node: Node) -> None:
    names, kind, column = node.children
    if column is not None and len(names.children) > 1:
        raise scope.fault(
            "wrong-arguments",
            "one column cannot hold several variables",
            column,
            "declare each on its own line",
        )
    for name in names.children:
        declared = _type(scope, name, kind)
        if column is not None and (
            declared.kind == "opaque" or (column.data == "columns" and declared.kind != "real")
        ):
            problem = (
                "an opaque variable is in no table"
                if declared.kind == "opaque"
                else "only a `real` variable can span `columns`"
            )
            raise scope.fault("wrong-type", problem, column)
        if column is not None and column.data == "columns":
            declared = evolve(declared, vector=True)
        scope.variables[name] = Variable(
            str(name), declared, scope.syntax.span(name), column and unquoted(column.children[0])
        )


def _type(scope: Scope, name: str, node: Node) -> Type:
    seen = scope.found.get(name, ())
    blank = (BLANK,) * (BLANK in seen)
    match node.data:
        case "binary":
            return evolve(BINARY, levels=BINARY.levels + blank)
        case "category":
            labels = dict.fromkeys(
                [*(label for label in seen if label != BLANK), *scope.mentioned.get(name, ())]
            )
            return Type("finite", (*labels, *blank), open=not scope.closed)
        case "real":
            ends = REAL.limits if node.children[0] is None else Expressions(scope).ends(node.children[0])
            return Type("real", limits=ends, origin=next(iter(scope.found.get(f"origin of {name}", ())), 0.0))
        case "listed":
            listed = _listed(scope, *node.children)
            return evolve(listed, levels=listed.levels + blank)
    return Type("date" if node.data == "date" else "opaque")


def _listed(scope: Scope, levels: Node, positive: Node | None) -> Type:
    labels: list[str] = []
    for level in levels.children:
        if label_of(level) in labels or label_of(level) in ("", BLANK):
            raise scope.fault(
                "duplicate-name", f"the level `{label_of(level)}` is blank or listed twice", level
            )
        labels.append(label_of(level))
    meanings = {TRUTH.get(label.lower(), label): label for label in labels}
    chosen = meanings["1"] if len(labels) == 2 and meanings.keys() == {"0", "1"} else None
    if positive is not None:
        chosen = label_of(positive)
        if chosen not in labels:
            raise scope.fault(
                "unknown-level", f"`{chosen}` is not among the levels", positive, choices(chosen, labels)
            )
    if chosen is not None and len(labels) == 2:
        labels.sort(key=lambda label: label == chosen)
    return Type("finite", tuple(labels), positive=None if chosen is None else labels.index(chosen))


def _group(scope: Scope, node: Node) -> None:
    scope.groups[node.children[0]] = scope.variables_in(node.children[1].children)


def _let(scope: Scope, node: Node) -> None:
    name, definition = node.children[0], Expressions(scope).any(node.children[1])
    scope.variables[name] = Variable(
        str(name), definition.type, scope.syntax.span(name), definition=definition
    )
    if isinstance(definition, Op):
        scope.named.setdefault(definition, scope.variables[name])
