"""The shared training loop, and the recurrent decoder."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from support import compare, compute_late_success

import bmi_gym
from bmi_gym import Block, InputError, Recording
from bmi_gym.analysis.fitter import compute_r2_scores
from bmi_gym.baselines import RNN, Wiener
from bmi_gym.baselines.rnn.centering import RunningCentering
from bmi_gym.baselines.rnn.network import RecurrentNetwork
from bmi_gym.baselines.rnn.streaming import RecurrentFilter
from bmi_gym.networks.windows import WindowSource

ONE = np.ones(1, bool)
SHORT_TRAINING = {"members": 1, "units": 12, "epochs": 1, "window_s": 0.8}


def simulate_reaches(bins=1500, channels=24, seed=0, tuning_seed=0):
    rng = np.random.default_rng(seed)
    velocity = lfilter([0.4], [1, -0.9], rng.standard_normal((bins, 2)), axis=0)
    tuning = np.random.default_rng(tuning_seed).normal(0, 0.4, (2, channels))
    return Recording(rng.poisson(2 * np.exp(velocity @ tuning)), 0.05, 30 * velocity + 5)


def compute_r2(decoder, recording):
    return compute_r2_scores(recording.behavior, decoder.predict(recording)).mean()


@given(st.integers(0, 10**6), st.integers(1, 20))
def test_a_window_is_a_run_of_one_stretch(seed, bins):
    rng = np.random.default_rng(seed)
    missing, breaks = rng.random((2, 60)) < 0.1
    clock = np.arange(1, 61.0)[:, None]
    behavior = np.where(rng.random((60, 1)) < 0.2, np.nan, clock)
    recording = Recording(clock, 0.05, behavior, missing=missing, breaks=breaks)
    windows = WindowSource([recording], bins, torch.device("cpu")).draw_windows(20, rng)
    for counts, known, observed, labelled in zip(*(part.numpy() for part in windows), strict=True):
        indices = counts[observed > 0, 0].astype(int) - 1
        assert (np.diff(indices) == 1).all() and not counts[len(indices) :].any()
        assert not missing[indices].any() and not breaks[indices[1:]].any()
        np.testing.assert_array_equal(labelled[: len(indices)], recording.labelled[indices])
        np.testing.assert_array_equal(known[:, 0], counts[:, 0] * labelled)


def test_centring_is_a_high_pass_filter():
    counts = np.random.default_rng(0).poisson(3, (1, 200, 4)).astype(np.float32)
    centred = RunningCentering(np.full((1, 4), 3), np.full((1, 4), 2), 0.1).center_counts(
        counts, ONE
    )
    expected = lfilter([1, -1], [1, -0.9], counts - 3, axis=1) / 2
    np.testing.assert_allclose(centred, expected, atol=1e-5)


def test_a_lost_channel_is_excluded_and_the_others_are_rescaled():
    counts = np.tile(np.float32([0, 6]), (1, 20, 1))
    counts[0, -1, 0] = 6
    centred = RunningCentering(np.full((1, 2), 5), np.ones((1, 2)), 0.0).center_counts(counts, ONE)[
        0
    ]
    assert centred[[0, 15, -1]].tolist() == [[-5, 1], [0, 2], [1, 1]]


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 4), st.integers(1, 12))
def test_the_stream_equals_the_torch_networks(seed, channels, axes, units):
    torch.manual_seed(seed)
    members = [RecurrentNetwork(channels, axes, units, 0, 0) for _ in range(2)]
    layers = [
        np.stack(item)[None] for item in zip(*(m.export_layers() for m in members), strict=True)
    ]
    counts = torch.randn(1, 12, channels)
    stream = RecurrentFilter(
        RunningCentering(np.zeros((1, channels)), np.ones((1, channels)), 0), layers
    )
    pieces = [
        stream.decode_bins(piece.numpy().copy(), ONE) for piece in counts.split([1, 7, 4], dim=1)
    ]
    expected = (members[0](counts) + members[1](counts)).detach() / 2
    np.testing.assert_allclose(np.concatenate(pieces, axis=1), expected, atol=1e-5)


@pytest.fixture(scope="module")
def fitted():
    return RNN(**SHORT_TRAINING).fit(simulate_reaches())


def test_it_decodes_in_the_behaviours_units_without_looking_ahead(fitted):
    test = simulate_reaches(400, seed=1)
    assert compute_r2(fitted, test) > 0.75
    np.testing.assert_array_equal(fitted.predict(test)[:50], fitted.predict(test.between(0, 50)))


def test_it_withstands_lost_channels_better_than_a_wiener_filter(fitted):
    test = simulate_reaches(800, seed=1)
    lost = replace(test, counts=test.counts * (np.arange(24) % 2))
    assert compute_r2(fitted, lost) > max(
        0.55, compute_r2(bmi_gym.make_agent("wiener").fit(simulate_reaches()), lost) + 0.2
    )


def test_a_seed_reproduces_a_training_and_the_global_torch_rng_is_unchanged(fitted):
    before, test = torch.get_rng_state(), simulate_reaches(50, seed=1)
    np.testing.assert_array_equal(
        RNN(**SHORT_TRAINING).fit(simulate_reaches()).predict(test), fitted.predict(test)
    )
    assert torch.equal(before, torch.get_rng_state())


def test_more_days_decode_better_than_a_short_one():
    days, test = (
        [simulate_reaches(80, seed=seed) for seed in range(8)],
        simulate_reaches(500, seed=9),
    )
    assert (
        compute_r2(RNN(**SHORT_TRAINING).fit_days(days), test)
        > compute_r2(RNN(**SHORT_TRAINING).fit(days[-1]), test) + 0.05
    )
    with pytest.raises(InputError, match="same channels"):
        RNN().fit_days([days[0], simulate_reaches(channels=5)])


def test_gaps_and_silent_channels_give_a_finite_fit():
    recording = simulate_reaches(300)
    counts, behavior = recording.counts.astype(float), recording.behavior.copy()
    counts[:, :3], counts[100:110], behavior[200:220] = 0, np.nan, np.nan
    broken = Recording(counts, 0.05, behavior)
    estimates = RNN(**SHORT_TRAINING, least_steps=5).fit(broken).predict(broken)
    np.testing.assert_array_equal(np.isfinite(estimates).all(axis=1), ~broken.missing)


def test_an_unavailable_device_is_refused():
    with pytest.raises(InputError, match='device="cuda:99" cannot be used'):
        RNN(device="cuda:99").fit(simulate_reaches(50))


def test_a_step_that_exceeds_the_memory_limit_is_refused():
    with pytest.raises(InputError, match="Lower batch or window_s"):
        RNN(batch=4096, window_s=60).fit(simulate_reaches())


def test_decode_fits_a_network_once_and_tests_it_against_chance():
    result = bmi_gym.decode(simulate_reaches(), [RNN(**SHORT_TRAINING)], null_draws=99)
    assert result.decoders.p_value[0] <= 0.05 and len(result.dropping) == 1


def test_shifted_estimates_have_the_nominal_false_positive_rate():
    class Slow(Wiener):
        capabilities = replace(Wiener.capabilities, is_slow_to_fit=True)

    blind = (
        replace(simulate_reaches(400, 4, seed), counts=simulate_reaches(400, 4, seed + 1000).counts)
        for seed in range(150)
    )
    tests = (bmi_gym.decode(item, Slow, null_draws=99, seed=k) for k, item in enumerate(blind))
    assert sum(test.decoders.p_value[0] <= 0.05 for test in tests) <= stats.binom.ppf(
        0.99, 150, 0.05
    )


@pytest.mark.parametrize("env", ["Tone-v0", "ArmGrasp-v0"])
def test_its_defaults_control_the_other_plants(env):
    result = compare(env, "rnn", subjects=range(200, 203), trials=15, experience="trained")
    assert result.agents.success_rate[0] > 0.6


def test_in_closed_loop_it_trains_for_several_sessions_and_tolerates_a_fault():
    protocol = [[Block(1)], [Block(1)], [Block(40)]]
    options = {"scenario": "unit-loss", "fault_trial": 10, "subjects": range(2)}
    result = compare("Cursor2D-v0", ["rnn:training_days=2", "kalman"], protocol=protocol, **options)
    assert (result.sessions.calibration_s[:3] > 0).tolist() == [True, True, False]
    assert (
        compute_late_success(result, "rnn:training_days=2", 15)
        > 0.8
        > compute_late_success(result, "kalman", 15)
    )
