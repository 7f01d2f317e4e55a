"""The language server.

A keystroke gets a parse; verdicts, which can take a search, wait for a save or a hover.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from shiftspec import pipeline
from shiftspec.authoring.edits import edits_for
from shiftspec.findings import Answer, Findings
from shiftspec.language.diagnostics import Diagnostic, SpecError
from shiftspec.language.expressions import FUNCTIONS
from shiftspec.language.formatting import formatted
from shiftspec.language.parser import keywords
from shiftspec.language.quantities import SIGNATURES
from shiftspec.language.resolve import parse
from shiftspec.report.figures import group_label, headline
from shiftspec.report.records import VERSION

server = LanguageServer("shiftspec", VERSION)
Kind = types.CompletionItemKind
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


def _text(document: TextDocument) -> str:
    return document.source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@lru_cache(maxsize=8)
def _findings(text: str, path: str, judged: bool) -> Findings:
    try:
        spec = parse(text, path, Path(path).parent)
        return pipeline.check(spec) if judged else Findings(path, resolved=spec)
    except SpecError as error:
        return Findings(path, diagnostics=error.diagnostics)


def _range(document: TextDocument, start: int, end: int) -> types.Range:
    text, units = _text(document), document.position_codec.client_num_units
    ends = (
        types.Position(text.count("\n", 0, at), units(text[text.rfind("\n", 0, at) + 1 : at]))
        for at in (start, end)
    )
    return types.Range(*ends)


def _publish(uri: str, judged: bool) -> None:
    document = server.workspace.get_text_document(uri)
    findings = _findings(_text(document), document.path, judged)
    verdicts = [
        Diagnostic(
            a.verdict,
            f"{a.verdict} in {a.target}: {a.reason}",
            a.claim.span,
            severity="warning" if a.verdict == "refuted" else "note",
        )
        for a in findings.claims
        if a.reason
    ]
    found = [
        types.Diagnostic(
            _range(document, d.span.start, d.span.end),
            d.message + f"\n{d.hint}" * bool(d.hint),
            _SEVERITIES[d.severity],
            d.code,
            source="shiftspec",
        )
        for d in dict.fromkeys([*findings.diagnostics, *verdicts])
    ]
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, document.version))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def opened(params: types.DidOpenTextDocumentParams) -> None:
    _publish(params.text_document.uri, judged=True)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def saved(params: types.DidSaveTextDocumentParams) -> None:
    _findings.cache_clear()  # its tables may have changed too
    _publish(params.text_document.uri, judged=True)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def changed(params: types.DidChangeTextDocumentParams) -> None:
    _publish(params.text_document.uri, judged=False)


def _answers_on(document: TextDocument, first: int, last: int) -> tuple[Findings, list[Answer]]:
    findings = _findings(_text(document), document.path, True)
    spans = ((answer, answer.claim.span) for answer in findings.claims)
    return findings, [
        answer
        for answer, span in spans
        if span.line - 1 <= last and first < span.line + span.text.count("\n")
    ]


def _summary(answer: Answer) -> Iterator[str]:
    yield ", ".join(
        filter(
            None,
            [
                f"{answer.target} {group_label(answer)}".strip() + f": {answer.verdict}",
                headline(answer),
                answer.outcome,
            ],
        )
    )
    yield from filter(
        None,
        [
            answer.reason,
            *answer.reasoning.formulas,
            f"rests on: {', '.join(answer.uses)}" * bool(answer.uses),
        ],
    )
    yield from (f"needs {condition}" for condition in answer.conditions[:4])


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    _, answers = _answers_on(
        server.workspace.get_text_document(params.text_document.uri),
        params.position.line,
        params.position.line,
    )
    text = "\n\n".join("\n".join(_summary(answer)) for answer in answers[:10])
    return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text)) if text else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION)
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    """Names are found by pattern, because a spec that is being typed seldom parses."""
    document = server.workspace.get_text_document(params.text_document.uri)
    text = re.sub(r'"[^"\n]*"|#.*', "", _text(document))
    before = (*_text(document).split("\n"), "")[params.position.line][: params.position.character]
    subject = re.search(r"(\w+)\s*(?:!?=|in\s*\{[^}]*)\s*\w*$", before)
    if listed := subject and re.search(rf"variable[^:\n]*\b{subject[1]}\b[^:\n]*:\s*\{{([^}}]*)", text):
        return [types.CompletionItem(word, kind=Kind.EnumMember) for word in re.findall(r"\w+", listed[1])]
    declared = re.findall(
        r"(?:^|;)\s*(?:variable ([^:\n]*)|(?:let|group|model|source|target|sample)\s+(\w+))",
        text,
        re.MULTILINE,
    )
    words = {
        **dict.fromkeys(keywords(), Kind.Keyword),
        **dict.fromkeys([*SIGNATURES, *FUNCTIONS], Kind.Function),
        **dict.fromkeys(
            (word for found in declared for word in re.findall(r"\w+", " ".join(found))), Kind.Variable
        ),
    }
    return [types.CompletionItem(word, kind=kind) for word, kind in words.items()]


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def format_document(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    document = server.workspace.get_text_document(params.text_document.uri)
    with suppress(SpecError):
        return [types.TextEdit(_range(document, 0, len(_text(document))), formatted(_text(document)))]
    return None


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION)
def quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction]:
    document = server.workspace.get_text_document(params.text_document.uri)
    if not re.search(
        r"\bclaim\b", "".join(document.lines[params.range.start.line : params.range.end.line + 1])
    ):
        return []  # editors ask at every move of the cursor
    findings, answers = _answers_on(document, params.range.start.line, params.range.end.line)
    edits = dict.fromkeys(
        edit for answer in answers if findings.resolved for edit in edits_for(findings.resolved, answer)
    )
    return [
        types.CodeAction(
            edit.title,
            types.CodeActionKind.QuickFix,
            edit=types.WorkspaceEdit(
                {document.uri: [types.TextEdit(_range(document, edit.start, edit.end), edit.text)]}
            ),
        )
        for edit in edits
    ]
