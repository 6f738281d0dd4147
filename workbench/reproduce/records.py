"""The format of `NAME.json`, the file that holds an experiment's results."""

import numpy as np

from encoderguard.storage.records import Frozen, Record, optional_field
from workbench.reproduce.design import NumberFormat, Summary


class Entry(Frozen):
    """A filled cell of a table: our figures, and the paper's."""

    values: list[float | None]
    """Our figure for each seed. None where a score does not apply."""
    paper: float | None
    form: NumberFormat
    """The number of decimals to print. With `p`, `values` and `paper` are log10 of p-values."""
    substituted: list[str]
    """The stand-in datasets that the figures depend on."""
    left_out: str | None
    """Why the cell was not measured, if it was not."""
    summary: Summary | None = optional_field()
    """How the seeds' figures become one, if not by their mean. From version 2."""
    out_of: int | None = optional_field()
    """The most that one seed can count. From version 2."""

    @property
    def known(self) -> list[float]:
        """Our figures, without the seeds for which the score does not apply."""
        return [value for value in self.values if value is not None]

    @property
    def mean(self) -> float | None:
        """The mean of our figures over the seeds, or None if there is no figure."""
        return float(np.mean(self.known)) if self.known else None

    @property
    def overall(self) -> float | None:
        """The one figure that stands for all seeds. A summary is None if any seed has no figure."""
        if not self.summary:
            return self.mean
        if not self.values or None in self.values:
            return None
        if self.summary == "total":
            return sum(self.known)
        return max(self.known) if self.summary == "largest" else min(self.known)


class Row(Frozen):
    """A row of a filled table. An entry is None where the table has no cell."""

    name: str
    entries: list[Entry | None]


class FilledTable(Frozen):
    """A table with its figures. The header's first item stands above the rows' names."""

    title: str
    header: list[str]
    rows: list[Row]


class Judgement(Frozen):
    """Whether a trend holds in one set of figures, and the numbers that show it."""

    holds: bool
    evidence: str


class Finding(Frozen):
    """A trend, judged on our figures and on the paper's."""

    statement: str
    here: list[Judgement]
    """The judgement of our figures for each seed. Empty if the trend's cells were left out."""
    paper: Judgement | None
    substituted: list[str]
    """The stand-in datasets that our judgements depend on."""


class Reproduction(Record):
    """The results of one experiment, and what they were measured with."""

    description = "an experiment's results"
    newest_version = 2

    name: str
    title: str
    source: str | None
    """The paper's table that the experiment repeats. None for an experiment of our own."""
    encoderguard_version: str
    preset: str
    fraction: float
    seeds: list[int]
    basis: str
    """A hash of the seeds and steps, which tells whether another run would give the same tables."""
    machines: list[str]
    seconds: float
    """The time that all of the experiment's steps took together, shared steps included."""
    scale: list[str]
    """Notes on what was run, and on how that differs from the paper."""
    tables: list[FilledTable]
    trends: list[Finding]
