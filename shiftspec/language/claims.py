"""`claim` statements."""

import math
from fractions import Fraction

from attrs import evolve

from shiftspec.language.assumptions import factor, is_factor, slack
from shiftspec.language.expr import Const, Expr, Metric, op, terms, walk
from shiftspec.language.expressions import FLIPPED, Expressions, items
from shiftspec.language.parser import Node
from shiftspec.language.printing import show
from shiftspec.language.quantities import Quantities
from shiftspec.language.scope import Scope, unquoted
from shiftspec.language.spec import Claim, Factor, Requirement, Using

MOST_GROUPS = 10_000


def claim(scope: Scope, node: Node) -> Claim:
    label, body = node.children[:2]
    lines = {kind: found[0] for kind, found in scope.lines(node.children[2:]).items()}
    # Measured from the keyword or label, because a node's own span leaves out enclosing brackets.
    text = scope.syntax.tidy(
        label.meta.end_pos if label else node.meta.start_pos + len("claim"), node.meta.end_pos
    )
    reader = Expressions(scope)
    made = Claim(str(label.children[0]) if label else text, text, Const(0), scope.syntax.span(body))
    made = _carries_over(scope, body, made) if body.data == "carries" else _comparison(scope, body, made)
    if not isinstance(made.subject, Factor) and not terms(made.subject):
        raise scope.fault("wrong-type", "this claim says nothing about any population", body)
    by = reader.variables(items(lines["by"].children[0])) if "by" in lines else ()
    for variable in by:
        if not variable.type.finite:
            remedy = (
                f"month({show(variable)})" if variable.type.kind == "date" else f"bins({show(variable)}, 5)"
            )
            raise scope.fault(
                "wrong-type",
                f"`by` needs finite values, and `{show(variable)}` is not finite",
                lines["by"],
                f"try `by {remedy}`",
            )
    if math.prod(len(variable.type.levels) for variable in by) > MOST_GROUPS:
        raise scope.fault(
            "too-large", f"this makes more than the limit of {MOST_GROUPS:,} groups", lines["by"]
        )
    where = reader.conditions(lines["where"].children) if "where" in lines else ()
    parts = list(
        walk([*(made.subject.variables if isinstance(made.subject, Factor) else [made.subject]), *where, *by])
    )
    named = {part.model for part in parts if isinstance(part, Metric)}
    parts += walk(scope.models[name].output for name in named)
    models = tuple(name for name, model in scope.models.items() if name in named or model.output in parts)
    return evolve(
        made,
        by=by,
        where=where,
        models=models,
        using=_using(scope, lines["using"]) if "using" in lines else None,
    )


def _comparison(scope: Scope, node: Node, made: Claim) -> Claim:
    reader = Quantities(scope, "target")
    if node.data == "member" and node.children[2].data == "range":
        requirement = Requirement(*reader.ends(node.children[2]), negated=bool(node.children[1]))
        return evolve(made, subject=reader.numeric(node.children[0]), requirement=requirement)
    if node.data == "infix" and node.children[1] in ("and", "or"):
        raise scope.fault(
            "wrong-type",
            "a claim makes one comparison",
            node,
            "write a claim for each, or use `in [low, high]`",
        )
    if node.data != "compare":
        return evolve(made, subject=reader.numeric(node))
    left, symbol, right = (
        reader.numeric(node.children[0]),
        str(node.children[1]),
        reader.numeric(node.children[2]),
    )
    if isinstance(left, Const):
        left, symbol, right = right, FLIPPED[symbol], left
    subject: Expr = left if isinstance(right, Const) else op("-", left, right)
    bar = right.value if isinstance(right, Const) else Fraction(0)
    requirement = Requirement(
        -math.inf if "<" in symbol else bar,
        math.inf if ">" in symbol else bar,
        strict=symbol in ("<", ">"),
        negated=symbol == "!=",
    )
    return evolve(made, subject=subject, requirement=requirement)


def _carries_over(scope: Scope, node: Node, made: Claim) -> Claim:
    what, within = node.children
    if "source" not in scope.domains.values() and "source" not in scope.syntax.unread_words:
        raise scope.fault("no-source", "this compares a source with a target, and there is no source", node)
    reader = Quantities(scope, "target")
    subject: Expr | Factor
    if what.data in ("name", "call") and what.children[0] == "calibration":
        named = items(what.children[1]) if what.data == "call" else []
        model = reader.model(named[0]) if len(named) == 1 else reader.only_model(what)
        subject = Factor((model.outcome,), (model.output,))
    elif is_factor(what) and not any(
        item.data in ("compare", "member") for side in what.children[1:] for item in items(side)
    ):
        subject = factor(scope, what)
    else:
        subject = reader.numeric(what)
    return evolve(
        made,
        subject=subject,
        carries_over=True,
        slack=slack(scope, within, subject.of if isinstance(subject, Factor) else ()),
    )


def _using(scope: Scope, node: Node) -> Using:
    chosen = node.children[0]
    if isinstance(chosen, str):
        return Using(str(chosen), (), scope.syntax.span(node))
    options: dict[str, int | float | str | bool] = {}
    for option in items(chosen.children[1]) + items(chosen.children[2]):
        if option.data != "compare" or option.children[1] != "=" or option.children[0].data != "name":
            raise scope.fault("wrong-arguments", "write an estimator's options as `name = value`", option)
        key, value = str(option.children[0].children[0]), option.children[2]
        if key in options:
            raise scope.fault("repeated-line", f"`{key}` is given twice", option)
        if value.data in ("name", "text"):
            word = unquoted(value.children[0])
            options[key] = {"true": True, "false": False}.get(word, word)
        else:
            number = Expressions(scope).constant(value)
            options[key] = int(number) if number == int(number) else float(number)
    return Using(str(chosen.children[0]), tuple(options.items()), scope.syntax.span(node))
