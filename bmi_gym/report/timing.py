"""The summary of `bmi-gym timing`."""

from collections.abc import Sequence

import pandas as pd

from bmi_gym.report.style import format_number
from bmi_gym.report.summary import Summary, Table
from bmi_gym.world import Rig

COLUMNS = {
    "bin_median_ms": "bin, median",
    "bin_p99_ms": "99%",
    "update_median_ms": "update, median",
    "update_p99_ms": "99% of updates",
    "calibration_ms": "calibration",
}


def summarise_timing(times: pd.DataFrame, rig: Rig, failures: Sequence[str]) -> Summary:
    """Summarise the latencies in `times`, and classify each agent against the bin width."""
    rows = [
        (row["agent"], *(format_number(row[c], 3) for c in COLUMNS)) for _, row in times.iterrows()
    ]
    verdicts = {
        "Steps and updates finish within one bin": times.keeps_up & times.updates_in_a_bin,
        "Steps finish within one bin, but updates do not": times.keeps_up & ~times.updates_in_a_bin,
        "Steps exceed the bin width": ~times.keeps_up,
    }
    note = "Wall-clock times with one subject on one thread, which increase under CPU load."
    return Summary(
        "Real time",
        f"{rig.channels} channels in bins of {1000 * rig.dt:g} ms. Times are in ms.",
        [
            f"{text}: {', '.join(times.agent[mask])}."
            for text, mask in verdicts.items()
            if mask.any()
        ],
        [Table(("agent", *COLUMNS.values()), rows, note)],
        [],
        {"timing.csv": times},
        failures,
    )
