"""Success of every adaptive agent on a stable array, over 3,000 trials and over 100 sessions.

Usage: python benchmarks/long_sessions.py [AGENT ...]
"""

import sys

import pandas as pd
from publishing import write_results

import bmi_gym
from bmi_gym.agents import AGENTS

SELF_CALIBRATING = ("rti", "pri-t", "stabilizer", "dad")
SUBJECTS = range(1000, 1004)
PROTOCOLS = {
    "One session of 3,000 trials": {"trials": 3000},
    "100 sessions of 40 trials, with 2% of the units replaced each day": {
        "trials": 40,
        "sessions": 100,
    },
}


def measure_success(agent: str, protocol: dict[str, int]) -> dict[str, str | float]:
    """Return the success rate in the second and the last tenth of the trials."""
    result = bmi_gym.compare("Cursor2D-v0", agent, subjects=SUBJECTS, null_draws=0, **protocol)
    trials = result.trials.sort_values(["subject", "session", "trial"])
    rates = trials.success.to_numpy().reshape(len(SUBJECTS), 10, -1).mean(axis=2)
    return {
        "Agent": agent,
        "Second tenth": rates[:, 1].mean(),
        "Last tenth": rates[:, -1].mean(),
        "Last tenth, worst subject": rates[:, -1].min(),
    }


if __name__ == "__main__":
    learners = [name for name, agent in AGENTS.items() if agent.uses in ("target", "reward")]
    excluded = ("oracle", "error-undo")  # Without the undo key, the second is `auto`.
    agents = sys.argv[1:] or [*(n for n in learners if n not in excluded), *SELF_CALIBRATING]
    tables = {
        f"{caption}: success rate on `Cursor2D-v0`, subjects 1000-1003.": pd.DataFrame(
            [measure_success(agent, protocol) for agent in agents]
        )
        for caption, protocol in PROTOCOLS.items()
    }
    write_results("Long use of adaptive decoders", tables)
