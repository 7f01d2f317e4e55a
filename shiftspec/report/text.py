"""Findings for a terminal: the answers first, then their reasons. 80 columns, and no meaning in colour
alone.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from textwrap import wrap

from shiftspec.findings import Answer, Bounded, Findings, Refuted
from shiftspec.identify.explain import plain_meaning
from shiftspec.language.diagnostics import listing, printable
from shiftspec.plan import setting_for
from shiftspec.report.advice import advice, differences, monitoring
from shiftspec.report.figures import answer_digits, decimal, fraction, group_label, headline, span, title
from shiftspec.report.worlds import comparison

WIDTH = 80
STATUS = {
    "untested": "not tested",
    "untestable": "untestable",
    "not_rejected": "tested, and not rejected",
    "refuted": "refuted",
}


def paragraph(text: str, indent: str = "", hanging: str = "  ") -> list[str]:
    return wrap(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_on_hyphens=False,
        break_long_words=False,
    )


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    """Empty columns are dropped. A first cell that is too long gets a line of its own."""
    used = [k for k in range(len(rows[0])) if k == 0 or any(row[k] for row in rows[1:])]
    cells = [[printable(row[k]) for k in used] for row in rows]
    widths = [max(len(row[k]) for row in cells) for k in range(len(used))]
    room = max(0, WIDTH - len(indent) - sum(width + 2 for width in widths[1:]))
    widths[0] = max((len(row[0]) for row in cells if len(row[0]) <= room), default=0)
    for row in cells:
        if len(row[0]) > room:
            yield from paragraph(row[0], indent)
            row[0] = ""
        yield (
            indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        ).rstrip()


def _summary(answers: Sequence[Answer], source: str, confidence: float) -> Iterator[str]:
    rows = [
        [
            "claim",
            source[:14],
            answers[0].target[:14],
            f"{confidence:.6g}".join(["", "% interval"]),
            "verdict",
        ]
    ]
    for _, found in groupby(answers, key=lambda answer: answer.name):
        group = list(found)
        rows += [[title(group[0]), "", "", "", ""]] * bool(group[0].group)
        for answer in group:
            digits = answer_digits(answer)
            beside = (
                ""
                if answer.source is None
                else decimal(answer.source.value, digits)
                if answer.estimator or answer.source.interval
                else fraction(answer.source.value)
            )
            verdict = (
                answer.verdict
                if answer.outcome is None
                else answer.outcome
                if answer.verdict == "identified" and headline(answer)
                else f"{answer.verdict}, {answer.outcome}"
            )
            rows.append(
                [
                    f"  {group_label(answer)}" if answer.group else title(answer),
                    beside,
                    headline(answer),
                    span(answer.interval, digits)
                    if answer.interval and answer.interval != answer.bounds
                    else "",
                    verdict,
                ]
            )
    return table(rows)


def _worlds(finding: Bounded, indent: str) -> Iterator[str]:
    shown = comparison(finding)
    low, high = (f"{world.value:.3g}" for world in finding.worlds)
    yield from paragraph(
        f"Two worlds that agree on all that is known give {low} (A) and {high} (B); "
        "* marks where they differ:",
        indent,
        "",
    )
    rows = [
        [*shown.names, *shown.columns, ""],
        *(
            [*values, *(f"{p:.3f}" for p in chances), "*" * differs]
            for values, chances, differs in shown.rows
        ),
    ]
    yield from table([[cell[:16] for cell in row] for row in rows], indent + "  ")
    yield from [f"{indent}  and {shown.left_out} more cells"] * bool(shown.left_out)


def _reasons(answer: Answer, explain: bool) -> Iterator[str]:
    """All that does not depend on the claim's own figures, so that claims with the same reasons share
    them.
    """
    why, finding, indent = answer.reasoning, answer.finding, "    "
    if answer.reason:
        yield from paragraph(f"{answer.verdict}: {answer.reason}", indent)
    if isinstance(finding, Refuted):
        yield from (line for place in finding.conflict for line in place.underlined("^", ""))
        yield from paragraph("The least slack that fits (the true change may be larger):", indent) * bool(
            finding.reconciliations
        )
        yield from (f"{indent}  {printable(line)}" for line in finding.reconciliations)
        return
    if why.uses or answer.verdict == "identified":
        kind = f" ({why.shift})" if why.shift else ""
        yield from paragraph(
            f"rests on: {listing(answer.uses) + kind if why.uses else 'no assumption'}", indent
        )
    for line in [f"{k}. {step}" for k, step in enumerate(why.steps, 1)] * explain + list(
        why.formulas if why.formulas != why.steps or not explain else ()
    ):
        yield from paragraph(line, indent, "   ")
    for condition in why.conditions[: None if explain else 4]:
        yield from paragraph(f"needs {condition}", indent)
    yield from paragraph(f"and {len(why.conditions) - 4} more conditions", indent) * (
        len(why.conditions) > 4 and not explain
    )
    for region in answer.gap_regions:
        yield from paragraph(f"gap: {region}", indent)
    if answer.estimator:
        rows = (
            f"; effective sample size {answer.effective_n:,.0f}"
            if answer.effective_n is not None and not answer.group and not answer.claim.where
            else ""
        )
        yield from paragraph(
            f"estimator: {answer.estimator}, because {answer.estimator_reason}{rows}", indent
        )
    yield from paragraph(f"target information used: {answer.target_information}", indent) * (
        answer.verdict != "undecided"
    )
    for note in answer.notes:
        yield from paragraph(f"note: {note}", indent)


def particulars(answer: Answer) -> Iterator[str]:
    digits = answer_digits(answer)
    if answer.gap:
        yield f"{answer.gap:.1%} of the target is in the gap"
    if answer.covered and answer.covered.interval:
        yield f"outside it: {decimal(answer.covered.value, digits)} ({span(answer.covered.interval, digits)})"
    if (
        answer.bounds
        and answer.verdict != "impossible"
        and answer.interval
        and (width := answer.interval[1] - answer.interval[0]) < float("inf")
    ):
        own = answer.bounds[1] - answer.bounds[0]
        yield (
            f"width {decimal(own, digits)} from what is unknown, {decimal(width - own, digits)} from sampling"
        )
    if answer.bounds and answer.sharp is False:
        yield "these are outer bounds: the true range may be narrower"
    if answer.error_floor:
        yield (
            "no predictor can guarantee less than "
            f"{fraction(answer.error_floor) if not answer.estimator else f'{answer.error_floor:.3f}'} error "
            "from the gap"
        )
    for other in answer.alternatives:
        figure = (
            ""
            if other.value is None
            else f": {decimal(other.value, digits)}"
            + (f" ({span(other.interval, digits)})" if other.interval else "")
        )
        yield f"also identified by {listing(other.uses) or 'no assumption'}{figure}"


def _short_name(answer: Answer) -> str:
    return answer.name + (f" ({group_label(answer)})" if answer.group else "")


def _details(answers: Sequence[Answer], explain: bool) -> Iterator[str]:
    alike: dict[tuple[str, ...], list[Answer]] = {}
    for answer in answers:
        alike.setdefault(tuple(_reasons(answer, explain)), []).append(answer)
    sizes = Counter(answer.name for answer in answers)
    for reasons, group in alike.items():
        whole = {name for name, size in Counter(a.name for a in group).items() if size == sizes[name]}
        yield ""
        yield from paragraph(
            listing(dict.fromkeys(a.name if a.name in whole else _short_name(a) for a in group), most=12),
            "  ",
        )
        yield from reasons
        for answer in group[: None if explain else 12]:
            if own := "; ".join(particulars(answer)):
                yield from paragraph(f"{_short_name(answer)}: {own}" if len(group) > 1 else own, "    ")
            for line in advice(answer):
                yield from paragraph(f"{_short_name(answer)}: {line}" if len(group) > 1 else line, "    ")
        findings = [(answer, answer.finding) for answer in group if isinstance(answer.finding, Bounded)]
        for answer, finding in findings[: None if explain else 1]:
            if finding.worlds and finding.shown:
                yield from paragraph(f"For {_short_name(answer)}:", "    ") * (len(group) > 1)
                yield from _worlds(finding, "    ")
        repairs = dict.fromkeys(repair for _, finding in findings[:1] for repair in finding.repairs)
        yield from ["    Next step. Any one of these would pin it down:"] * bool(repairs)
        for repair in repairs:
            yield from paragraph(
                f"- {repair.kind}{f', in {repair.place}' if repair.place else ''}: {repair.meaning}", "    "
            )
            yield f"        {printable(repair.line)}"


def _assumptions(findings: Findings, target: str) -> Iterator[str]:
    spec = findings.resolved
    statuses = [status for status in findings.assumptions if status.target == target]
    if spec is None or not statuses:
        return
    setting = setting_for(spec, next(domain for domain in spec.targets if domain.name == target), ())
    yield from ("", "  Assumptions")
    names = list(dict.fromkeys(status.name for status in statuses))
    for name in names[:20]:
        own = [status for status in statuses if status.name == name]
        worst = min(own, key=lambda status: status.status != "refuted")
        where = (
            f" for {listing(str(v) for s in own if s.status == 'refuted' for v in s.group.values())}"
            if worst.group and worst.status == "refuted"
            else ""
        )
        yield from paragraph(
            f"{name}: {STATUS[worst.status]}{where}{f' ({worst.detail})' if worst.detail else ''}", "    "
        )
        yield from paragraph(f"says that {plain_meaning(worst.assumption, setting)}", "      ")
        yield from paragraph(f'because "{worst.assumption.reason}"', "      ") * bool(worst.assumption.reason)
    yield from [f"    and {len(names) - 20} more"] * (len(names) > 20)


def _alarms(answers: Sequence[Answer]) -> Iterator[str]:
    latest = {answer.name: answer for answer in answers if answer.monitor}
    yield from ("", "  Monitoring (valid however often you look)") * bool(latest)
    for name, answer in latest.items():
        yield from paragraph(f"{name}: {monitoring(answer)}", "    ")


def _shifts(findings: Findings, target: str) -> Iterator[str]:
    found = [shift for shift in findings.shifts if shift.target == target and shift.variables]
    yield from ("", "  What changed (this alone neither fails nor supports a claim)") * bool(found)
    for shift in found[-3:]:
        for line in differences(shift):
            yield from paragraph(f"{''.join(f'{value}: ' for value in shift.group.values())}{line}", "    ")


def _footing(findings: Findings, answers: Iterable[Answer]) -> Iterator[str]:
    thresholds = dict.fromkeys(
        f"{model} >= {value:g}" for answer in answers for model, value in answer.thresholds.items()
    )
    yield from paragraph(f"Positive when {listing(thresholds, 'or')}.", "  ") * bool(thresholds)


def _samples(findings: Findings) -> Iterator[str]:
    yield from ("", "Data") * bool(findings.samples)
    for sample in findings.samples:
        clusters = f" in {sample.clusters:,} clusters" if sample.clusters else ""
        blanks = (
            f"; blank: {listing((f'{name} in {count:,}' for name, count in sample.blanks.items()), most=30)}"
            if sample.blanks
            else ""
        )
        yield from paragraph(f"{sample.name}: {sample.rows:,} rows{clusters}{blanks}", "  ")


def text_of(findings: Findings, explain: bool = False) -> str:
    spec, lines = findings.resolved, list[str]()
    for target, found in groupby(findings.claims, key=lambda answer: answer.target):
        assert spec is not None
        answers, source = list(found), spec.source.name if spec.source else ""
        lines += ["", f"{printable(findings.spec)}: {f'{source} -> ' if source else ''}{target}", ""]
        lines += [
            *_summary(answers, source, 100 * spec.confidence),
            *_footing(findings, answers),
            *_details(answers, explain),
            *_alarms(answers),
            *_shifts(findings, target),
            *_assumptions(findings, target),
        ]
    return "\n".join([*lines, *_samples(findings)]).strip("\n")
