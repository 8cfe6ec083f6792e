"""Costs and accuracy of the keypoint networks, on one core. It needs BMI_GYM_DATA."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from measuring import load_public_set, publish_tables, time_call
from threadpoolctl import threadpool_limits

import bmi_gym
from bmi_gym.baselines.keypoint import KeypointGRU, KeypointLIF, KeypointSGRU

CELLS = {"GRU": KeypointGRU, "sGRU": KeypointSGRU, "LIF": KeypointLIF}
NETWORKS = {
    f"{cell}, {size}": CELLS[cell](size=size)
    for size, cell in itertools.product(("small", "large"), CELLS)
}
SESSION_COUNTS, TIMED_BINS, TRAINING_BINS = (1, 64), 2000, 35_000
SUBJECTS = range(1000, 1008)


def time_step_us(stream, counts: np.ndarray, session_count: int) -> float:
    """Microseconds per bin for `session_count` copies of `stream`. `counts` is [bin, channel]."""
    batch, active = stream.take(np.zeros(session_count, int)), np.ones(session_count, bool)
    bins = counts[:TIMED_BINS, None, None].repeat(session_count, axis=1)
    return time_call(lambda: [batch.decode_bins(one, active) for one in bins])[1] / TIMED_BINS * 1e6


def measure_costs() -> pd.DataFrame:
    """Costs as NeuroBench counts them, with look-ahead, on 96 channels of reaches in 4 ms bins with
    counts clipped to 1. Operations are per bin, and times per bin of the streaming form."""
    by_hand = {"dt_s": 0.004, "control": "hand", "learning": False, "record": True}
    result = bmi_gym.compare(
        "RandomTarget-v0", "random", subjects=1000, trials=150, null_draws=0, workers=1, **by_hand
    )
    reaches = result.recording("random", 1000)
    reaches = replace(reaches, counts=reaches.counts.clip(max=1))
    training, test = reaches.between(0, TRAINING_BINS), reaches.between(TRAINING_BINS, len(reaches))
    rows = []
    for name, agent in NETWORKS.items():
        fitted = replace(agent, look_ahead=True, most_steps=100, batch=16).fit(training)
        costs = fitted.costs(test)._asdict() | {"state_bytes": fitted.filter.state_bytes}
        row = {"network": name} | {k: round(v) if v > 100 else v for k, v in costs.items()}
        for count in SESSION_COUNTS:
            row[f"µs, batch of {count}"] = time_step_us(fitted.filter, test.counts, count)
        rows.append(row)
    return pd.DataFrame(rows)


def measure_offline_accuracy() -> pd.DataFrame:
    """R² of hand velocity in the last fifth of `stevenson2011`, in 50 ms bins."""
    recording, rows = load_public_set("stevenson2011"), []
    variants = {
        "GRU, large, look-ahead": KeypointGRU(size="large", look_ahead=True),
        "GRU, small, `keypoint_bins=4`": KeypointGRU(keypoint_bins=4),
        "GRU, small, `keypoint_bins=4`, look-ahead": KeypointGRU(keypoint_bins=4, look_ahead=True),
    }
    single_fit = {"tune": False, "null_draws": 0, "subsets": 0}
    for name, agent in (NETWORKS | variants).items():
        result, seconds = time_call(bmi_gym.decode, recording, agent, **single_fit)
        rows.append((name, result.decoders.r2.item(), result.decoders.look_ahead_s.item(), seconds))
    return pd.DataFrame(rows, columns=["network", "R²", "look-ahead, s", "CPU s"])


def measure_hit_rates() -> pd.DataFrame:
    """Hits per minute of subjects 1000-1007 in `Cursor2D-v0`, in 45 ms bins, with no look-ahead."""
    options, rows = {"subjects": SUBJECTS, "null_draws": 0, "workers": 1}, []
    for name, agent in (NETWORKS | {"wiener": "wiener"}).items():
        result, seconds = time_call(bmi_gym.compare, "Cursor2D-v0", agent, **options)
        rows.append((name, result.sessions.hits_per_min.mean(), seconds / len(SUBJECTS)))
    return pd.DataFrame(rows, columns=["agent", "hits/min", "CPU s per subject"])


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        publish_tables(
            "Keypoint networks", measure_costs, measure_offline_accuracy, measure_hit_rates
        )
