"""Offline decoding against `Neural-Decoding` 0.1.5, and the cost of long recordings, on one core.

pip install --no-deps Neural-Decoding==0.1.5
python benchmarks/offline.py [speed] [size]
"""

import contextlib
import io
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import parse_parts, publish_tables, time_call
from threadpoolctl import threadpool_limits

import bmi_gym

CHANNELS, BINS, TAPS, ROUNDS, BURN_IN = 96, 20_000, 10, 3, 200


def record_reaches() -> bmi_gym.Recording:
    """Simulate `BINS` bins of closed-loop reaches."""
    result = bmi_gym.compare(
        "RandomTarget-v0", "kalman", subjects=0, trials=1200, null_draws=0, record=True
    )
    return result.recording("kalman").between(0, BINS)


def measure_speedup(run, run_reference) -> str:
    """The median ratio of CPU times over `ROUNDS` alternating calls, after one to warm up."""
    run()
    ratios = [time_call(run_reference)[1] / time_call(run)[1] for _ in range(ROUNDS)]
    return f"{np.median(ratios):,.0f}x"


def measure_difference(actual: np.ndarray, expected: np.ndarray) -> str:
    """The largest absolute difference between two estimates, [bin, axis], in SDs."""
    return f"{np.abs(actual - expected).max() / expected.std():.0e} SD"


def compare_with_reference() -> pd.DataFrame:
    """CPU time against `Neural-Decoding` 0.1.5 on one core, with 96 channels and 20,000 bins. The
    Kalman filters are compared on centred data after 200 bins, as the reference starts from the
    true state.
    """
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        from Neural_Decoding import decoders

    recording = record_reaches()
    counts, behavior = recording.counts.astype(float), recording.behavior.astype(float)
    assert counts.shape == (BINS, CHANNELS)
    # The reference receives a precomputed lag matrix, and skips the bins without a history.
    lagged = np.hstack([counts[TAPS - 1 - lag : BINS - lag] for lag in range(TAPS)])
    targets = behavior[TAPS - 1 :]
    masked = np.vstack([np.full((TAPS - 1, 2), np.nan), targets])
    same_bins = bmi_gym.Recording(recording.counts, recording.dt, masked)
    settings = {"history_s": TAPS * recording.dt, "ridge": 0}
    wiener, reference = bmi_gym.make_agent("wiener", **settings), decoders.WienerFilterRegression()
    speedup = measure_speedup(lambda: wiener.fit(same_bins), lambda: reference.fit(lagged, targets))
    error = measure_difference(wiener.predict(recording)[TAPS - 1 :], reference.predict(lagged))
    rows = [("10-tap Wiener fit, without ridge", speedup, "5x", error)]

    cascade = bmi_gym.make_agent("wiener-cascade", **settings).fit(same_bins)
    reference = decoders.WienerCascadeRegression()
    reference.fit(lagged, targets)
    error = measure_difference(cascade.predict(recording)[TAPS - 1 :], reference.predict(lagged))
    rows.append(("Wiener cascade", "", "", error))

    # The reference model has no intercepts, and starts from the true state.
    counts, mean = counts - counts.mean(axis=0), behavior.mean(axis=0)
    kalman = bmi_gym.make_agent("kalman", shrinkage=0).fit(recording)
    reference = decoders.KalmanFilterRegression()
    reference.fit(counts, behavior - mean)

    def predict_reference():
        return np.asarray(reference.predict(counts, behavior - mean))

    speedup = measure_speedup(lambda: kalman.predict(recording), predict_reference)
    error = measure_difference(
        kalman.predict(recording)[BURN_IN:], predict_reference()[BURN_IN:] + mean
    )
    rows.append(("Kalman predict", speedup, "500x", error))
    return pd.DataFrame(rows, columns=["Case", "Speed-up", "Target", "Largest difference"])


def measure_long_recordings(
    channels: int = 1024, rate_hz: float = 10.0, dt: float = 0.05
) -> pd.DataFrame:
    """CPU time to load spike times of 1,024 channels at 10 Hz into 50 ms bins, and to fit and run
    `kalman`, with the peak of allocated memory.
    """
    rng, rows = np.random.default_rng(0), []
    for minutes in (30, 60, 120):
        with tempfile.TemporaryDirectory() as directory:
            spikes, path = int(channels * rate_hz * 60 * minutes), Path(directory, "long.npz")
            t = np.arange(0, 60 * minutes, 0.01)
            np.savez(
                path,
                spike_times=np.linspace(0, 60 * minutes, spikes, endpoint=False),
                unit=rng.integers(channels, size=spikes, dtype=np.uint16),
                t=t,
                behavior=np.c_[np.sin(t), np.cos(t)],
            )
            tracemalloc.start()
            start = time.process_time()
            recording = bmi_gym.load_recording(path, units="unit", dt=dt)
            loaded = time.process_time()
            bmi_gym.make_agent("kalman").fit(recording).predict(recording)
            decoded, peak = time.process_time(), tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert recording.counts.sum(dtype=float) == spikes
        rows.append((f"{minutes} min", spikes, loaded - start, decoded - loaded, peak / 1e9))
        del recording
    return pd.DataFrame(rows, columns=["Length", "Spikes", "Load, s", "Decode, s", "Peak, GB"])


PARTS = {
    "speed": ("Offline decoding against `Neural-Decoding`", compare_with_reference),
    "size": ("Long recordings", measure_long_recordings),
}

if __name__ == "__main__":
    with threadpool_limits(1):
        for part in parse_parts(PARTS):
            publish_tables(*PARTS[part], name=f"offline_{part}")
