"""The table of `bmi-gym timing` for the built-in agents. Run it on an idle machine."""

import pandas as pd
from measuring import publish_tables

import bmi_gym
from bmi_gym.agents import AGENTS

TIMED_AGENTS = [name for name in AGENTS if name not in ("oracle", "lfads")]
"""The oracle needs the simulator, and `lfads` is not causal."""


def measure_latencies() -> pd.DataFrame:
    """Wall-clock time of each call of `act` (a bin) and `update`, on one thread, for one subject in
    `Cursor2D-v0` with 96 channels and 45 ms bins. A rig's input and output are excluded."""
    times = bmi_gym.timing("Cursor2D-v0", TIMED_AGENTS)
    return pd.DataFrame(
        {
            "Agent": times.agent,
            "Bin: median, µs": (1000 * times.bin_median_ms).round(),
            "Bin: 99%, µs": (1000 * times.bin_p99_ms).round(),
            "Update: median, ms": times.update_median_ms.round(2),
            "Update: 99%, ms": times.update_p99_ms.round(2),
            "Calibration, ms": times.calibration_ms.round().astype("Int64"),
        }
    )


if __name__ == "__main__":
    publish_tables("Real-time latency", measure_latencies)
