"""CPU time and peak memory of `load_recording`, for 1,024 channels at 10 Hz in 50 ms bins."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from publishing import write_results

from bmi_gym import load_recording

CHANNEL_COUNT, RATE_HZ, DT = 1024, 10, 0.05


def write_session(directory: Path, form: str, duration_s: int) -> tuple[Path, dict, int]:
    """Return the file, the options that read it, and its number of spikes."""
    rng, spike_count = np.random.default_rng(0), CHANNEL_COUNT * RATE_HZ * duration_s
    t = np.arange(round(duration_s / DT)) * DT
    arrays = {"t": t, "behavior": np.c_[np.sin(t), np.cos(t)]}
    if form == "MAT, a cell of times for each unit":
        trains = np.sort(rng.uniform(0, duration_s, (CHANNEL_COUNT, RATE_HZ * duration_s)))
        cells = np.fromiter(trains, object, CHANNEL_COUNT)
        scipy.io.savemat(directory / "session.mat", arrays | {"spikes": cells})
        return directory / "session.mat", {}, spike_count
    if form == "NPZ, counts":
        arrays["spikes"] = rng.integers(2, size=(len(t), CHANNEL_COUNT), dtype=np.uint8)
        spike_count = int(arrays["spikes"].sum())
    else:
        arrays["spikes"] = np.linspace(0, duration_s, spike_count, endpoint=False)
        arrays["unit"] = rng.integers(CHANNEL_COUNT, size=spike_count, dtype=np.uint16)
    np.savez(directory / "session.npz", **arrays)
    return directory / "session.npz", {"units": "unit"} if "unit" in arrays else {}, spike_count


def measure_loading(form: str, minutes: int) -> dict:
    """Load one session, and check that every spike was counted."""
    with tempfile.TemporaryDirectory() as directory:
        path, options, spike_count = write_session(Path(directory), form, 60 * minutes)
        tracemalloc.start()
        start = time.process_time()
        recording = load_recording(path, **options)
        cpu_s, peak_bytes = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert recording.counts.sum(dtype=float) == spike_count
    return {"File": form, "Minutes": minutes, "CPU s": cpu_s, "Peak GB": peak_bytes / 1e9}


if __name__ == "__main__":
    forms = ["NPZ, lists of times and units", "MAT, a cell of times for each unit", "NPZ, counts"]
    table = pd.DataFrame([measure_loading(form, m) for form in forms for m in (30, 120)])
    write_results("Loading recordings", {"1,024 channels at 10 Hz, in 50 ms bins.": table})
