"""An experiment's results as text: Markdown for a file, and the same for a terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from rich.table import Table

from encoderguard.terminal.output import format_number, table
from workbench.reproduce.design import format_figure
from workbench.reproduce.records import Entry, Finding, Judgement, Reproduction

_FOOTNOTE_LETTERS = "ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷ"

_TextTable = tuple[str, Sequence[str], list[list[str]]]
"""A table as text: its title, its header and its rows."""


@dataclass
class _Footnotes:
    """The footnotes of one page, lettered in the order in which they are first used."""

    marks: dict[str, str] = field(default_factory=dict)

    def mark(self, text: str, substituted: Sequence[str], left_out: str | None = None) -> str:
        """Return `text` with the letters of its footnotes, and add any footnote that is new."""
        notes = [f"Substituted: {each}." for each in substituted]
        notes += [f"Left out: {left_out}."] if left_out else []
        marks = [self.marks.setdefault(note, _FOOTNOTE_LETTERS[len(self.marks)]) for note in notes]
        return f"{text} {''.join(sorted(marks))}".strip()

    def lines(self) -> list[str]:
        """Return each footnote, after its letter."""
        return [f"{mark} {note}" for note, mark in self.marks.items()]


def _format_ours(entry: Entry) -> str:
    """Format our figures: their summary, a mean with its standard error, or each seed's p."""
    if (overall := entry.overall) is None:
        return "–" if entry.left_out else "n/a"  # noqa: RUF001
    if entry.summary:
        most = f" of {entry.out_of * len(entry.values):,}" if entry.out_of else ""
        return format_figure(overall, entry.form) + most
    if entry.form == "p" or len(entry.known) == 1:
        return ", ".join(format_figure(value, entry.form) for value in entry.known)
    error, digits = np.std(entry.known, ddof=1) / np.sqrt(len(entry.known)), max(1, entry.form)
    return f"{format_number(overall, digits)} ± {format_number(error, digits)}"


def _format_entry(entry: Entry | None, notes: _Footnotes) -> str:
    if entry is None:
        return ""
    ours = notes.mark(_format_ours(entry), entry.substituted, entry.left_out)
    return ours if entry.paper is None else f"{ours} ({format_figure(entry.paper, entry.form)})"


def _format_judgements(judgements: Sequence[Judgement]) -> str:
    held, count = sum(each.holds for each in judgements), len(judgements)
    if not count:
        return "Not measured"
    word = {0: "Does not hold", count: "Holds"}.get(held, f"Holds in {held} of {count} seeds")
    return f"{word}: {'; '.join(each.evidence for each in judgements)}"


def _trends_table(findings: Sequence[Finding], notes: _Footnotes) -> _TextTable:
    has_paper = any(each.paper for each in findings)
    rows = [
        [each.statement, notes.mark(_format_judgements(each.here), each.substituted)]
        + ([_format_judgements([each.paper]) if each.paper else ""] if has_paper else [])
        for each in findings
    ]
    return "Trends", ["Trend", "Here", *(["In the paper"] if has_paper else [])], rows


def _text_tables(results: Reproduction) -> tuple[list[_TextTable], list[str]]:
    """Return the experiment's tables followed by a table of its trends, and the footnotes."""
    notes = _Footnotes()
    tables: list[_TextTable] = []
    for each in results.tables:
        rows = [[row.name, *(_format_entry(e, notes) for e in row.entries)] for row in each.rows]
        tables.append((each.title, each.header, rows))
    return [*tables, _trends_table(results.trends, notes)], notes.lines()


def _preamble(results: Reproduction) -> list[str]:
    seeds = ", ".join(map(str, results.seeds))
    has_several = len(results.seeds) > 1
    run = f"The `{results.preset}` preset, with {'seeds' if has_several else 'seed'} {seeds}"
    sentences = [f"{results.source}, whose figures are in brackets."] if results.source else []
    sentences.append(f"{run}, on {' and '.join(results.machines)}.")
    entries = (entry for each in results.tables for row in each.rows for entry in row.entries)
    if has_several and any(entry and entry.summary for entry in entries):
        sentences.append(
            "A figure with ± is a mean with its standard error. A count is the total of the seeds, "
            "and any other figure, p included, is that of the worst seed."
        )
    elif has_several:
        sentences.append("A figure is a mean with its standard error, and p is given by seed.")
    if results.fraction < 1:
        sentences.append(f"This is a trial at {results.fraction:g} of that scale, and no result.")
    return sentences


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def as_markdown(results: Reproduction, plots: Sequence[tuple[str, str]]) -> str:
    """Return the results as a Markdown page. Each of `plots` is a caption and a file's name."""
    tables, notes = _text_tables(results)
    parts = [f"# {results.name}: {results.title}", " ".join(_preamble(results))]
    parts.append("\n".join(f"- {line}" for line in results.scale))
    for title, header, rows in tables:
        parts += [f"## {title}", _markdown_table(header, rows)]
    parts += [*notes, "\n".join(f"![{text}]({file})" for text, file in plots)]
    return "\n\n".join(filter(None, parts)) + "\n"


def for_terminal(results: Reproduction) -> list[str | Table]:
    """Return the results as lines and tables to print."""
    (*tables, (_, _, trends)), notes = _text_tables(results)
    parts: list[str | Table] = [f"{results.name}: {results.title}", *_preamble(results)]
    for title, header, rows in tables:
        parts += ["", title, table(header, rows)]
    return [*parts, "", *(f"{row[0]}. {row[1]}" for row in trends), *notes, ""]
