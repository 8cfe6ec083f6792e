"""Writes a benchmark's tables to `benchmarks/results/`, the source of the results page."""

import shlex
import sys
from pathlib import Path

import llvmlite.binding
import pandas as pd

DIRECTORY = Path(__file__).parent / "results"


def write_results(title: str, tables: dict[str, pd.DataFrame], name: str | None = None) -> None:
    """Print and store `tables`, keyed by caption, with the command and the processor."""
    script = Path(sys.argv[0])
    command = shlex.join(["python", f"benchmarks/{script.name}", *sys.argv[1:]])
    sections = [f"## {title}", f"`{command}`, on {llvmlite.binding.get_host_cpu_name()}."]
    for caption, table in tables.items():
        cells = table.astype(object).where(table.notna(), None)
        sections += [caption, cells.to_markdown(index=False, floatfmt=".3g", missingval="")]
    print(text := "\n\n".join(sections))
    DIRECTORY.mkdir(exist_ok=True)
    (DIRECTORY / f"{name or script.stem}.md").write_text(f"{text}\n", "utf-8")
