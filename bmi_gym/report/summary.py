"""The result of a short command, in a form shared by the terminal, the report and the files."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd


class Table(NamedTuple):
    """Formatted cells, with a note to show below them."""

    headings: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    note: str
    labels: int = 1
    """The number of leading columns that are text, and so left-aligned."""


class Summary(NamedTuple):
    """The text, tables and figures to show, and the files to write, keyed by file name."""

    title: str
    setup: str
    verdict: list[str]
    tables: list[Table]
    figures: list[tuple[str, bytes, str]]
    """Each is (title, PNG, note)."""
    files: dict[str, pd.DataFrame | str]
    failures: Sequence[str] = ()
