"""Where a repair goes in a spec's text."""

from collections.abc import Iterator

from attrs import frozen

from shiftspec.findings import Answer, Bounded, Refuted, Repair
from shiftspec.language.spec import Spec


@frozen
class Edit:
    title: str
    start: int
    end: int
    text: str


def _insertion(spec: Spec, repair: Repair) -> Edit:
    text, title = spec.syntax.source.text, f"{repair.line} ({repair.meaning})"
    for block in (node for statement in spec.syntax.statements for node in statement.iter_subtrees()):
        if f"{block.data} {block.children[0] if block.children else ''}" == repair.place:
            closing = block.meta.end_pos - 1
            start = len(text[:closing].rstrip(" "))
            note = f"  # {repair.meaning}" * (repair.kind == "look up")
            return Edit(title, start, closing, "\n" * (text[start - 1] != "\n") + f"  {repair.line}{note}\n")
    return Edit(title, len(text), len(text), "\n" * (not text.endswith("\n")) + repair.line + "\n")


def edits_for(spec: Spec, answer: Answer) -> Iterator[Edit]:
    if isinstance(answer.finding, Bounded):
        yield from (_insertion(spec, repair) for repair in answer.finding.repairs)
    elif isinstance(answer.finding, Refuted):
        for assumption in answer.finding.assumptions:
            statement = next(
                s
                for s in spec.syntax.statements
                if s.meta.start_pos <= assumption.span.start < s.meta.end_pos
            )
            head = (
                f"assume {assumption.name}:"
                if assumption.name.isidentifier()
                else f"assume {str(assumption.body).partition(' within ')[0]}"
            )
            yield from (
                Edit(line, statement.meta.start_pos, statement.meta.end_pos, line)
                for line in answer.finding.reconciliations
                if line.startswith(head)
            )
