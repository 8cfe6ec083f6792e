"""Sessions with a known effect size, for the false-positive rate and power of the chance tests.

With `effect=0` the null hypothesis holds. The benchmarks use this module too.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bmi_gym import Recording

DT = 0.05
DRIFTS = ("none", "random walk", "fault", "trend")
ORDERS = ("random", "runs", "shuffled blocks", "out and back", "repeat after miss", "cycle")
TARGETS = np.column_stack([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)])


def draw_drift(rng, kind, shape):
    """A nonstationary series with a range of about 2, [bin, column]."""
    time = np.linspace(0, 1, shape[0])[:, None]
    match kind:
        case "random walk":
            return 1.5 * rng.normal(size=shape).cumsum(axis=0) / np.sqrt(shape[0])
        case "fault":
            return (time > rng.uniform(0.3, 0.9)) * rng.normal(0, 2, shape[1])
        case "trend":
            return (time - 0.5) * rng.normal(0, 2, shape[1])
    return np.zeros(shape)


def draw_noise(rng, shape, time_constant_bins):
    """A first-order autoregressive series with unit variance."""
    pole = np.exp(-1 / time_constant_bins)
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=shape), axis=0)


def choose_target(rng, order, targets, success):
    """The next target, given the earlier `targets` and their outcomes."""
    count, choices = len(targets), TARGETS
    match order:
        case "cycle":
            return TARGETS[count % 8]
        case "runs" if count % 6:
            return targets[-1]
        case "repeat after miss" if count and not success[-1] and rng.random() < 0.7:
            return targets[-1]
        case "out and back" if count % 2:
            return np.zeros(2)
        case "shuffled blocks":
            used = {tuple(target) for target in targets[count - count % 8 :]}
            choices = [target for target in TARGETS if tuple(target) not in used]
    return choices[rng.integers(len(choices))]


def make_reach_session(
    seed, drift="none", order="random", effect=0.0, carry_over=0.0, delay_s=0.0, trial_count=80
):
    """Reaches of up to 2 s, which end early at a hit.

    The velocity is noise, drift, `effect` times the vector to the target, and `carry_over` times
    the sum of the last two targets. The cursor is held for half to all of `delay_s`. It is
    recentred before each trial, except in an out-and-back session.
    """
    rng, paths, targets, success = np.random.default_rng(seed), [], [], []
    for bias in draw_drift(rng, drift, (trial_count, 2)):
        target = choose_target(rng, order, targets, success)
        start = paths[-1][-1] if paths and order == "out and back" else np.zeros(2)
        bias = bias + carry_over * sum(targets[-2:]) + effect * (target - start)
        velocity = 0.6 * bias + 0.8 * draw_noise(rng, (40, 2), 4)
        velocity[: round(rng.uniform(0.5, 1) * delay_s / DT)] = 0
        path = (start + DT * velocity.cumsum(axis=0)).clip(-1.5, 1.5)
        hit_bins = np.flatnonzero(np.linalg.norm(path - target, axis=1)[4:] < 0.3)
        paths.append(path[: 5 + hit_bins[0]] if len(hit_bins) else path)
        targets.append(target)
        success.append(len(hit_bins) > 0)
    lengths = np.array([len(path) for path in paths])
    stops = lengths.cumsum()
    trials = pd.DataFrame({"start": stops - lengths, "stop": stops, "success": success})
    return make_cursor_recording(np.vstack(paths), np.repeat(targets, lengths, axis=0), trials)


def make_cue_session(
    seed, drift="none", delay_s=(2, 8), effect=0.0, time_constant_s=1.0, trial_count=60
):
    """One target at 1, with radius 0.5, a hold of 0.25 s and a response window of 3 s.

    A hit ends the trial, so cues are more frequent while the trace drifts near the target. In a
    fraction `effect` of the trials the trace jumps to the target 0.5 s after the cue.
    """
    rng, rows, stop = np.random.default_rng(seed), [], 0
    bin_count = round(trial_count * (np.mean(delay_s) + 2.5) / DT)
    trace = 0.4 * draw_noise(rng, (bin_count, 1), time_constant_s / DT)
    trace += np.tanh(np.abs(draw_drift(rng, drift, (bin_count, 1)))) * 1.5 - 0.5 * (drift != "none")
    while (start := stop + round(rng.uniform(*delay_s) / DT)) + 60 <= bin_count:
        if rng.random() < effect:
            trace[start + 10 : start + 16] = 1
        on_target = np.abs(trace[start : start + 60, 0] - 1) <= 0.5
        holds = np.flatnonzero(np.convolve(on_target, np.ones(5), "valid") == 5)
        stop = start + (holds[0] + 5 if len(holds) else 60)
        rows.append((start, stop, len(holds) > 0, 0.5, 0.25))
    trials = pd.DataFrame(rows, columns=["start", "stop", "success", "target_radius", "hold_s"])
    return make_cursor_recording(trace, np.ones_like(trace), trials)


def make_cursor_recording(positions, targets, trials):
    signals = {"states": positions, "targets": targets}
    return Recording(positions[:, :0], DT, positions[:, :0], trials, signals)


def make_spike_session(seed, drift="none", order=None, effect=0.0, bin_count=1000, channels=8):
    """Counts with tuning depth `effect`. They and the behaviour drift independently.

    With an `order`, the behaviour is the target of 0.5 s trials, and the rates have a component
    that is locked to the start of each trial.
    """
    rng = np.random.default_rng(seed)
    behavior, log_rates = draw_noise(rng, (bin_count, 2), 8), np.full((bin_count, channels), 0.5)
    if order:
        targets = []
        for _ in range(bin_count // 10):
            targets.append(choose_target(rng, order, targets, [False]))
        behavior = np.repeat(targets, 10, axis=0)
        log_rates += np.tile(rng.normal(0, 0.3, (10, channels)), (bin_count // 10, 1))
    behavior = behavior + 2 * draw_drift(rng, drift, behavior.shape)
    log_rates += 0.5 * draw_drift(rng, drift, log_rates.shape)
    log_rates += effect * np.tanh(behavior / 3) @ rng.normal(0, 3, (2, channels))
    return Recording(rng.poisson(np.exp(log_rates)).astype(np.float32), DT, behavior)
