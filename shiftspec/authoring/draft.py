"""A first spec for two tables. It guesses at columns, and never at an assumption."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from textwrap import wrap

import numpy as np
from attrs import Factory, define

from shiftspec.authoring.columns import Column, kind_of
from shiftspec.language.diagnostics import fault, listing, printable
from shiftspec.language.layout import WORD_OPERATORS
from shiftspec.language.printing import level, quoted
from shiftspec.language.scope import level_number

Ask = Callable[[str, Sequence[str]], str]  # a question and its options, likeliest first
Columns = Mapping[str, Column]
OUTCOME = re.compile(r"^y$|label|outcome|target|truth|diagnos|disease|class|status|event|actual")
OUTPUT = re.compile(r"score|prob|pred|risk|hat|logit|^p$|output")
IDENTIFIER = re.compile(r"(^|[^a-z])(id|key|index|uuid|mrn)$|^unnamed|patient|subject")
POSITIVE = re.compile(r"pos|malig|cancer|case|sick|dead|died|abnormal|present|yes|bad", re.IGNORECASE)
MOST_LEVELS = 30


def comment(text: str) -> list[str]:
    return wrap(printable(text), 100, initial_indent="# ", subsequent_indent="# ")


@define
class Draft:
    source: Columns
    target: Columns
    ask: Ask
    taken: set[str] = Factory(set)

    def both(self, key: str) -> list[Column]:
        return [table[key] for table in (self.source, self.target) if key in table]

    def name(self, header: str) -> str:
        plain = re.sub(r"\W+", "_", header.casefold()).strip("_") or "column"
        name = (
            f"x_{plain}"
            if plain[0].isdigit() or plain in WORD_OPERATORS or not plain.isidentifier()
            else plain
        )
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def choose(self, question: str, scores: Mapping[str, float]) -> str:
        """Ask only when nothing stands out."""
        ranked = sorted(scores, key=lambda key: -scores[key])
        if len(ranked) == 1 or scores[ranked[0]] >= scores[ranked[1]] + 2:
            return ranked[0]
        headers = {self.source[key].header: key for key in ranked[:20]}
        return headers[self.ask(question, list(headers))]

    def outcome(self) -> str:
        def score(key: str) -> float:
            unlabelled = key not in self.target or not self.target[key].filled
            named = bool(OUTCOME.search(key)) + (key in ("y", "label", "outcome", "target"))
            return (
                3 * unlabelled
                + 2 * named
                + (kind_of(self.both(key)) == "binary")
                - 3 * bool(OUTPUT.search(key))
            )

        usable = [
            key
            for key, c in self.source.items()
            if len(c.counts) > 1
            and not c.is_date
            and not IDENTIFIER.search(key)
            and (c.numbers is not None or len(c.counts) <= 1000)
        ]
        if not usable:
            raise fault(
                "missing-column",
                "no column of the source could be an outcome",
                hint="the source table needs the true outcome of each row",
            )
        return self.choose("Which column is the true outcome?", {key: score(key) for key in usable})

    def per_class(self, outcome: str) -> str | None:
        """A pattern such as `p_*` that has a column for each class."""
        levels = [label.casefold() for label in self.source[outcome].counts]
        for key in self.source:
            prefix, found, suffix = key.rpartition(levels[0])
            if (
                found
                and (prefix or suffix)
                and all(prefix + label + suffix in self.source for label in levels)
            ):
                return f"{prefix}*{suffix}"
        return None

    def output(self, outcome: str, kind: str) -> str:
        truth = self.source[outcome]

        def score(key: str) -> float:
            column, fit = self.source[key], 0.0
            if column.numbers is not None and truth.numbers is not None:
                known = ~np.isnan(column.numbers + truth.numbers)
                with np.errstate(all="ignore"):
                    fit = (
                        float(np.nan_to_num(np.corrcoef(column.numbers[known], truth.numbers[known])[0, 1]))
                        if known.sum() > 2
                        else 0
                    )
            return (
                3 * bool(OUTPUT.search(key))
                + 2 * (column.is_probability and kind != "real")
                + fit
                + (key in self.target)
            )

        def suits(column: Column) -> bool:
            return column.counts.keys() <= truth.counts.keys() or (
                column.numbers is not None and (kind == "real" or len(truth.counts) == 2)
            )

        usable = [
            key
            for key, column in self.source.items()
            if key != outcome and column.filled and suits(column) and not IDENTIFIER.search(key)
        ]
        if not usable:
            raise fault(
                "missing-column",
                f"no column looks like a model's output for `{truth.header}`",
                hint="add the model's score, or a column for each class",
            )
        return self.choose("Which column is the model's output?", {key: score(key) for key in usable})

    def objection(self, key: str) -> tuple[str, bool] | None:
        """Why a column is no covariate, and whether it looks like a cluster."""
        columns = self.both(key)
        if len(columns) < 2 or not all(column.filled for column in columns):
            return "only one table has it", False
        kind, (first, second) = kind_of(columns), columns
        repeats, distinct = first.filled / len(first.counts), len(first.counts)
        apart = first.counts.keys().isdisjoint(second.counts)
        if IDENTIFIER.search(key) or (
            kind == "category" and (repeats < 1.5 or (apart and distinct > MOST_LEVELS))
        ):
            return (
                ("it names groups of rows, so it is the `cluster`", True)
                if repeats > 1 and 5 <= distinct < 5000
                else ("it is an identifier", False)
            )
        if kind == "date":
            return "it is a date; `each month(...)` in the target would answer for each period", False
        if apart and (kind != "real" or (first.is_whole and second.is_whole and distinct < 200)):
            return (
                "it merely tells the two tables apart. If it does affect the outcome, nothing carries over",
                False,
            )
        if min(column.filled / len(column.raw) for column in columns) < 0.5:
            return "it is blank in most rows of one table", False
        return ("it never varies", False) if len({*first.counts, *second.counts}) == 1 else None

    def declaration(self, key: str, kind: str) -> tuple[str, str]:
        header = self.source[key].header
        name = self.name(header)
        return name, f"variable {name}: {kind}" + f" column {quoted(header)}" * (name != key)

    def outcome_type(self, key: str) -> str:
        kind, labels = (
            kind_of(self.both(key)),
            sorted(
                {label for c in self.both(key) for label in c.counts}, key=lambda n: (level_number(n) or 0, n)
            ),
        )
        if kind != "category" or len(labels) > MOST_LEVELS:
            return kind
        listed = f"{{{', '.join(map(level, labels))}}}"
        if len(labels) != 2:
            return listed
        likely = sorted(labels, key=lambda label: bool(POSITIVE.match(label)))[::-1]
        return (
            f"{listed} positive "
            f"{level(self.ask('Which level is the positive one, that the model scores?', likely))}"
        )


def _assumptions(outcome: str, model: str, covariates: bool) -> Iterator[str]:
    yield from comment(
        "As it stands, nothing links the two tables, so claims about an unlabelled target are "
        "`impossible`. That is where everyone starts. Remove the `#` from the one line below that you "
        "could defend, or label some target rows."
    )
    options = [
        (
            f"same_risk: invariant P({outcome} | covariates, {model})",
            "Believable when these covariates hold all that differs between the groups and bears on the "
            "outcome; not when referral, treatment or the definition of the outcome differs.",
        ),
        (
            f"same_calibration: invariant P({outcome} | {model})",
            "Believable when the model's output already sums up each case's risk; "
            "not when the outcome's rate has changed for reasons that the model cannot see.",
        ),
        (
            f"same_look: invariant P({model} | {outcome})",
            "Believable when the outcome causes what the model reads, and only its rate has changed; "
            "not when severity, equipment or the mix of people differs.",
        ),
    ]
    for line, sentence in options[not covariates :]:
        yield from ("", *comment(sentence), f"# assume {line}")


def draft(source: Columns, target: Columns, paths: Sequence[str], ask: Ask) -> str:
    made = Draft(source, target, ask, {"covariates"})
    key = made.outcome()
    kind = made.outcome_type(key)
    outcome, declared = made.declaration(key, kind)
    pattern = None if kind == "real" else made.per_class(key)
    used = (
        {key, *(pattern.replace("*", label.casefold()) for label in source[key].counts)}
        if pattern
        else {key, output := made.output(key, kind)}
    )
    model = made.name("classifier" if pattern else source[output].header)
    block = [f"columns {quoted(pattern)}"] if pattern else [f"column {quoted(source[output].header)}"]
    scale = (
        "probability"
        if pattern or source[output].is_probability
        else "decision"
        if source[output].counts.keys() <= source[key].counts.keys()
        else "score"
    )
    binary = kind == "binary" or "positive" in kind
    block += [f"output {scale}"] * (kind != "real" and scale != "probability")
    block += ["threshold 0.5  # a guess: put the one that you will use"] * (binary and scale == "probability")
    lines = [
        *comment(
            f"A draft from {listing(paths)}. The outcome and the model's output are guesses: check them."
        ),
        "",
        f"{declared}  # the outcome",
    ]
    covariates, clusters, notes = list[str](), list[str](), list[str]()
    for other in (other for other in {**source, **target} if other not in used):
        if objection := made.objection(other):
            notes += comment(f"Left out: {made.both(other)[0].header}, because {objection[0]}.")
            clusters += [source[other].header] * objection[1]
        else:
            name, line = made.declaration(other, kind_of(made.both(other)))
            covariates, lines = [*covariates, name], [*lines, line]
    lines += [f"group covariates = {', '.join(covariates)}"] * bool(covariates) + notes
    cluster = (
        f"; cluster {clusters[0] if clusters[0].isidentifier() else quoted(clusters[0])}" if clusters else ""
    )
    lines += [
        "",
        f"model {model} predicts {outcome} {{",
        *(f"  {line}" for line in block),
        "}",
        "",
        f"source validation {{ data {quoted(paths[0])}{cluster} }}",
        f"target deployment {{ data {quoted(paths[1])}{cluster} }}",
        "",
        *_assumptions(outcome, model, bool(covariates)),
        "",
    ]
    ranks, calls = (
        ["auroc"] * (scale != "decision"),
        ["sensitivity", "specificity", "ppv"] if binary else ["balanced_accuracy"],
    )
    claims = (
        ["rmse", "mae", "bias"]
        if kind == "real"
        else [*ranks, *["accuracy", *calls] * (scale != "score"), *["brier"] * (scale == "probability")]
    )
    return "\n".join(
        [
            *lines,
            "# Add a bar to get a yes or a no, as in `claim "
            + ("rmse <= 2" if kind == "real" else f"{claims[0]} >= 0.8")
            + "`.",
            *(f"claim {claim}" for claim in claims),
            "",
        ]
    )
