"""The formats that people read: full, concise and statistics."""

from collections import Counter
from collections.abc import Iterator
from unicodedata import combining, east_asian_width

from gpulint.findings import Finding, Span
from gpulint.reports.report import Report
from gpulint.reports.text import counted, full_message, printable, shown_place

MAX_RELATED = 5
_MAX_BEFORE, _MAX_WIDTH = 100, 160


def concise(report: Report) -> str:
    return "".join(
        f"{_heading(finding, report)} {printable(full_message(finding))}\n"
        for finding in report.findings
    )


def full(report: Report) -> str:
    return "".join(f"{line}\n" for finding in report.findings for line in _block(finding, report))


def statistics(report: Report) -> str:
    return "".join(
        f"{count:5}  {report.styled(code, 'bold')}  {name}"
        + (f" ({fixable} fixable)\n" if fixable else "\n")
        for code, name, count, fixable in report.tallies()
    )


def summary(report: Report, checked: int, fixed: int) -> str:
    """The closing lines: what was found, what was fixed, and what could be."""
    levels = Counter(finding.level for finding in report.findings)
    kinds = [counted(levels[kind], kind) for kind in ("error", "warning", "note") if levels[kind]]
    lines = [f"Applied {counted(fixed, 'fix', 'fixes')}."] if fixed else []
    lines.append(f"Checked {counted(checked, 'file')}: {', '.join(kinds) or 'no findings'}.")
    fixes = Counter(finding.fix.applicability for finding in report.findings if finding.fix)
    if fixes["safe"]:
        lines.append(f"{fixes['safe']} can be fixed with --fix.")
    if fixes["unsafe"]:
        lines.append(f"{fixes['unsafe']} can be fixed with --fix --unsafe-fixes.")
    return "".join(f"{line}\n" for line in lines)


def _heading(finding: Finding, report: Report) -> str:
    place = report.styled(shown_place(finding.span, report.base), "bold")
    return f"{place}: {report.styled(finding.code, finding.level)}"


def _block(finding: Finding, report: Report) -> Iterator[str]:
    yield f"{_heading(finding, report)} {finding.name} ({finding.level})"
    yield f"  {printable(finding.message)}"
    yield from _excerpt(finding.span, finding.level, report)
    for span, message in finding.related[:MAX_RELATED]:
        yield f"  {shown_place(span, report.base)}: {printable(message)}"
        yield from _excerpt(span, "frame", report)
    if len(finding.related) > MAX_RELATED:
        yield f"  and {counted(len(finding.related) - MAX_RELATED, 'more place')}"
    if finding.advice:
        yield f"  {report.styled('help:', 'bold')} {printable(finding.advice)}"
    if finding.fix:
        label = report.styled(f"{finding.fix.applicability} fix:", "bold")
        yield f"  {label} {printable(finding.fix.title)}"
    yield ""


def _excerpt(span: Span, style: str, report: Report) -> Iterator[str]:
    source = report.source(span.path)
    line = source.line(span.start) if source else ""
    if not line.strip():
        return
    start = span.start.column - 1
    is_one_line = (span.end.row, span.end.cell) == (span.start.row, span.start.cell)
    left = max(0, start - _MAX_BEFORE)
    right = left + _MAX_WIDTH
    end = min(span.end.column - 1 if is_one_line else len(line.rstrip()), right)
    before = ("..." if left else "") + _shown(line[left:start])
    text = before + _shown(line[start:right]) + ("..." if len(line) > right else "")
    carets = "^" * max(1, _width(_shown(line[start:end])))
    number = f"{span.start.row:5}"
    yield f"{report.styled(f'{number} |', 'frame')} {text.rstrip()}"
    gutter = report.styled(" " * len(number) + " |", "frame")
    yield f"{gutter} {' ' * _width(before)}{report.styled(carets, style)}"


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if east_asian_width(char) in "WF" else 0 if combining(char) else 1 for char in text
    )
