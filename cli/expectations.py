"""The `expected-error` comments that `anyshape-opt --verify-diagnostics` holds errors against."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..driver.ir.text import Diagnostic, Source

_COMMENT = re.compile(r"//[ \t]*expected-(error|warning|note|remark)\b(.*)")
_FORM = re.compile(r"(-re)?\s*(?:@\s*([+-]\d{1,9}|above|below|unknown))?\s*\{\{(.*)\}\}\s*")


@dataclass(frozen=True)
class _Expectation:
    severity: str
    line: int
    pattern: re.Pattern[str]
    unmet: Diagnostic


def _pattern(text: str, regex: bool) -> re.Pattern[str]:
    """In the `-re` form, the parts between `{{` and `}}` are regular expressions."""
    parts = re.split(r"\{\{(.*?)\}\}", text) if regex else [text]
    return re.compile("".join(f"(?:{x})" if n % 2 else re.escape(x) for n, x in enumerate(parts)))


def _target(source: Source, line: int, designator: str | None, comments: set[int]) -> int:
    if designator == "unknown":
        return 0
    if designator not in ("above", "below"):
        return line + int(designator or 0)
    step = 1 if designator == "below" else -1
    line += step
    while line in comments and source.line(line).lstrip().startswith("//"):
        line += step
    return line


def mismatches(source: Source, found: Diagnostic | None) -> Iterator[Diagnostic]:
    """A complaint for an error that nothing expects, and for each expectation that is unmet."""
    comments = {source.line_and_column(x.start()): x for x in _COMMENT.finditer(source.text)}
    expectations = []
    for (line, column), comment in comments.items():
        try:
            if not (form := _FORM.fullmatch(comment[2])):
                raise re.error("it must read: expected-error @+1 {{text}}")
            pattern = _pattern(form[3], bool(form[1]))
        except re.error as error:
            yield Diagnostic(source, line, column, f"malformed expectation: {error}")
            continue
        target = _target(source, line, form[2], {line for line, _ in comments})
        unmet = f'expected {comment[1]} "{form[3]}" was not produced'
        expectations.append(
            _Expectation(comment[1], target, pattern, Diagnostic(source, line, column, unmet))
        )
    if found is not None:
        here = [x for x in expectations if x.line == found.line]
        notes = "\n".join(re.findall(r"^\s*(?:note|help): (.*)", found.message, re.MULTILINE))
        met = [x for x in here if x.severity == "error" and x.pattern.search(found.message)][:1]
        if not met:
            yield Diagnostic(source, found.line, found.column, f"unexpected error: {found.message}")
        met += [x for x in here if x.severity == "note" and x.pattern.search(notes)]
        expectations = [x for x in expectations if x not in met]
    yield from (x.unmet for x in expectations)
