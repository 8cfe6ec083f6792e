"""Offline decoding: the decoders' mathematics, the scores, and the command."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import bmi_gym
from bmi_gym import AgentError, InputError, Recording, decode, make_agent
from bmi_gym.cli import main
from bmi_gym.recordings.public import PUBLIC_SETS
from bmi_gym.report.recordings import summarize_decoding

FITTED = ["wiener", "kalman", "wiener-cascade", "naive-bayes", "pva", "ole", "sdkf"]
QUICK = {"null_draws": 0, "subsets": 0}


def make_tuned_recording(bins=1500, channels=20, lead=0, seed=0):
    rng = np.random.default_rng(seed)
    movement = lfilter([0.3], [1, -0.95], rng.normal(size=(bins + lead, 2)), axis=0)
    rates = np.exp(0.5 + movement[lead:] @ rng.normal(0, 0.3, (2, channels)))
    return Recording(rng.poisson(rates).astype(np.float32), 0.05, movement[:bins])


def build_lagged_design(recording, lags):
    centred = recording.counts - recording.counts[~recording.missing].mean(axis=0, dtype=float)
    design = np.zeros((len(recording), lags, recording.channels))
    for start, stop in recording.stretches:
        for t in range(start, stop):
            for lag in range(min(lags, t - start + 1)):
                design[t, lag] = centred[t - lag]
    return design.reshape(len(recording), -1)


@given(st.integers(0, 99), st.integers(1, 6), st.sampled_from([0, 0.03, 0.15]))
def test_wiener_is_least_squares_with_any_gaps(seed, lags, share):
    recording, rng = make_tuned_recording(400, 4, seed=seed), np.random.default_rng(seed)
    missing, breaks, unknown = rng.random((3, 400)) < share
    behavior = np.where(unknown[:, None], np.nan, recording.behavior + 5)
    recording = replace(recording, behavior=behavior, missing=missing, breaks=breaks)
    design, used = build_lagged_design(recording, lags), recording.labelled
    expected = LinearRegression().fit(design[used], behavior[used]).predict(design)
    decoded = make_agent("wiener", history_s=0.05 * lags, ridge=0).fit(recording).predict(recording)
    assert_allclose(decoded, np.where(missing[:, None], np.nan, expected), atol=1e-4)


def test_the_cascade_is_a_polynomial_fit_of_the_wiener_filter():
    recording = make_tuned_recording()
    linear = make_agent("wiener").fit(recording).predict(recording)
    pairs = zip(linear.T, recording.behavior.T, strict=True)
    expected = [np.polyval(np.polyfit(x, y, 3), x) for x, y in pairs]
    assert_allclose(
        make_agent("wiener-cascade").fit(recording).predict(recording).T, expected, atol=1e-4
    )


def test_naive_bayes_is_the_posterior_mean_under_poisson_counts():
    rng, states = np.random.default_rng(0), np.array([-1.0, 0.5, 2.0])
    which, means = np.repeat(np.arange(3), 20_000), rng.uniform(0.5, 3, (3, 6))
    recording = Recording(rng.poisson(means[which]), 0.05, states[which])
    agent = make_agent("naive-bayes", states=3, bandwidth=0.01, memory_s=0, trust=1).fit(recording)
    odds = scipy.stats.poisson.pmf(recording.counts[::600, None], means).prod(axis=2)
    assert_allclose(agent.predict(recording)[::600, 0], odds @ states / odds.sum(axis=1), atol=0.05)


def test_kalman_follows_a_behaviour_that_is_far_from_zero():
    recording = make_tuned_recording()
    moved = replace(recording, behavior=40 * recording.behavior + 1000)
    near, far = (
        make_agent("kalman").fit(variant).predict(variant) for variant in (recording, moved)
    )
    assert_allclose((far - 1000) / 40, near, atol=1e-3)


@pytest.mark.parametrize("name", FITTED)
def test_estimates_are_causal_and_nothing_crosses_a_nan_bin(name):
    recording = make_tuned_recording(600)
    counts = recording.counts.copy()
    counts[300, 3], counts[:, 0] = np.nan, 0
    gapped = replace(recording, counts=counts)
    agent = make_agent(name).fit(gapped)
    decoded = agent.predict(gapped)
    assert np.flatnonzero(np.isnan(decoded[:, 0])).tolist() == [300]
    assert_array_equal(decoded[301:], agent.predict(gapped.between(301, 600)))
    assert_array_equal(decoded[:200], agent.predict(gapped.between(0, 200)))


def test_the_cascade_and_naive_bayes_control_a_cursor():
    agents = ["wiener-cascade", "naive-bayes"]
    result = bmi_gym.compare("Cursor2D-v0", agents, subjects=range(3), trials=20, null_draws=0)
    assert result.agents.success_rate.min() > 0.9


def test_scores_are_on_the_last_fifth_which_never_informs_the_fit():
    recording = make_tuned_recording(lead=3)
    result = decode(recording, ["wiener", "kalman", "kalman:agility=1"], **QUICK)
    expected = r2_score(
        recording.behavior[1200:], result.predictions["wiener"], multioutput="raw_values"
    )
    assert_allclose(result.scores.r2[:2], expected)
    assert ((result.scores.low < result.scores.r2) & (result.scores.r2 < result.scores.high)).all()
    assert ["agility" in chosen for chosen in result.decoders.settings] == [False, True, False]
    assert "lag_s=0," not in result.decoders.settings[1]

    corrupted = recording.behavior.copy()
    corrupted[1200:] = corrupted[1200:][::-1] * 3
    repeated = decode(replace(recording, behavior=corrupted), ["wiener", "kalman"], **QUICK)
    for name, estimates in repeated.predictions.items():
        assert_array_equal(estimates, result.predictions[name])


def test_chance_and_dropping_distinguish_tuned_spikes_from_unrelated_ones():
    real = decode(make_tuned_recording(), "wiener", tune=False)
    assert real.decoders.p_value[0] == 0.05
    assert real.decoders.chance_high[0] < 0.1 < 0.7 < real.decoders.r2[0]
    curve = real.dropping.groupby("channels").r2.mean()
    assert curve[1] < curve[7] < curve[20] == real.decoders.r2[0]
    unrelated = [
        replace(
            make_tuned_recording(500, 6, seed=s),
            behavior=make_tuned_recording(500, seed=s + 99).behavior,
        )
        for s in range(30)
    ]
    p = [
        decode(variant, "wiener", tune=False, subsets=0).decoders.p_value[0]
        for variant in unrelated
    ]
    assert sum(value <= 0.05 for value in p) <= 4


def test_a_replayed_agent_learns_each_trial_only_after_decoding_it():
    recording = make_tuned_recording()
    assert decode(recording, "rml", **QUICK).decoders.r2[0] > 0.6
    changed = recording.behavior.copy()
    changed[1000:] *= -1
    first, second = (
        bmi_gym.replay("rml", variant, 800)
        for variant in (recording, replace(recording, behavior=changed))
    )
    assert_array_equal(first[:1040], second[:1040])
    assert not np.allclose(first[1040:], second[1040:])


class LeastSquares(bmi_gym.Agent):
    uses = "supervised"

    def fit(self, recording):
        self.model = LinearRegression().fit(recording.counts, recording.behavior)

    def act(self, counts, state):
        return self.model.coef_ @ counts + self.model.intercept_


def test_a_custom_agent_decodes_offline_and_a_failing_agent_is_isolated():
    agents = {"mine": LeastSquares, "same": "wiener:history_s=0.05:ridge=0", "refit": "refit"}
    result = decode(make_tuned_recording(), agents, **QUICK)
    assert_allclose(result.predictions["mine"], result.predictions["same"], atol=1e-4)
    assert "position and target" in result.failures[0]


@pytest.mark.parametrize(
    ("bins", "options", "cause"),
    [
        (1500, {"decoders": "oracle"}, "only in closed loop"),
        (1500, {"null_draws": 5}, "equal to 19"),
        (1500, {"test_share": 20}, "test_share"),
        (20, {}, "Only 20 bins"),
    ],
)
def test_invalid_requests_are_refused(bins, options, cause):
    with pytest.raises(InputError, match=cause):
        decode(make_tuned_recording(bins), **options)


def test_the_command_writes_its_files_keeps_names_as_text_and_overwrites_nothing(tmp_path, capsys):
    recording, name = make_tuned_recording(400, 6), "=<b>$x$"
    table = (
        pd.DataFrame(recording.counts).add_prefix("n").assign(**{name: recording.behavior[:, 0]})
    )
    table.to_csv(tmp_path / "a.csv", index=False)

    def run_decode(*more):
        names = ["--spikes", "n*", "--behavior", name, "--dt", "0.05", "--out", tmp_path / "out"]
        with pytest.raises(SystemExit) as stop:
            main(["decode", *map(str, [tmp_path / "a.csv", *names, *more])])
        return stop.value.code

    assert run_decode("--null-draws", 3) == 2
    assert run_decode() == 0
    scores = pd.read_csv(tmp_path / "out/decoding.csv")
    assert scores[["decoder", "column"]].values.tolist() == [
        ["wiener", f"'{name}"],
        ["kalman", f"'{name}"],
    ]
    assert "=&lt;b&gt;$x$" in (tmp_path / "out/report.html").read_text("utf-8")
    assert run_decode("--seed", 1) == 2
    assert "differs in seed" in capsys.readouterr().err


def test_wiener_decodes_real_reaches(data):
    recording = bmi_gym.load_recording(next(data.glob("stevenson2011/*.mat")), behavior="handVel")
    assert decode(recording, "wiener", **QUICK).decoders.r2[0] >= 0.78


def test_closed_loop_agents_replay_over_a_real_cursor(data):
    source = PUBLIC_SETS["degenhart2020"].source | {"trials": "161-320"}
    recording = bmi_gym.load_recording(next(data.glob("degenhart2020/*.mat")), **source)
    assert decode(recording, ["rml", "refit", "pri-t"], **QUICK).decoders.r2.min() > 0.5


def standardize_counts(recording):
    return replace(recording, counts=scipy.stats.zscore(recording.counts))


@pytest.mark.parametrize("name", ["rls", "mpfim", "rml", "auto", "point-process"])
def test_an_adaptive_agent_decodes_z_scores(name):
    assert (
        decode(standardize_counts(make_tuned_recording()), name, **QUICK).decoders.r2.item() > 0.4
    )


def test_negative_counts_get_no_twin():
    with pytest.raises(InputError, match="negative"):
        bmi_gym.fit_twin(standardize_counts(make_tuned_recording()))


class Unsigned(bmi_gym.Agent):
    def act(self, counts, state):
        return np.where(counts[:2] < 0, np.nan, counts[:2])


def test_estimates_that_are_not_finite_are_a_failure_and_not_a_score():
    with pytest.raises(AgentError, match=r"NaN or infinite\. Some counts are negative"):
        decode(standardize_counts(make_tuned_recording(200)), Unsigned, **QUICK)


def test_a_negative_score_is_flagged_in_the_verdict():
    result = decode(make_tuned_recording(), "kalman", tune=False, subsets=0)
    assert summarize_decoding(result).verdict[0].endswith(", above chance.")
    worse = replace(result, decoders=result.decoders.assign(r2=-0.5))
    assert "above chance, but worse than a constant" in summarize_decoding(worse).verdict[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dt": 50}, "in seconds"),
        ({"dt": "0.05"}, "in seconds"),
        ({"counts": np.full((200, 3), "1")}, "must be numbers"),
        ({"counts": np.ones((200, 0))}, "no channels"),
        ({"counts": np.ones((200, 2)) * [1, np.nan]}, "channel that is empty"),
        ({"behavior": np.arange(200)[:, None] * [1, np.nan]}, "Column 1 .* has no value"),
        ({"columns": ("x",)}, "name the 2 columns"),
        ({"missing": np.array([3, 4])}, "each of the 200 bins"),
        ({"trials": pd.DataFrame({"start_time": [0], "stop_time": [2]})}, "start and stop"),
        ({"trials": pd.DataFrame({"start": [0.5], "stop": [2.5]})}, "not seconds"),
        ({"trials": pd.DataFrame({"start": [0], "stop": [2000]})}, "stop <= 200"),
    ],
)
def test_undecodable_arrays_are_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        decode(replace(make_tuned_recording(200), **change), **QUICK)


def test_missing_bins_may_be_marked_with_ones():
    marked = replace(make_tuned_recording(200), missing=np.arange(200) % 2)
    assert marked.labelled.sum() == 100


@pytest.mark.parametrize("job", ["decode", "fit_twin", "session_chance", "detect_errors"])
def test_a_file_name_is_rejected_as_a_recording(job):
    with pytest.raises(InputError, match="load_recording"):
        getattr(bmi_gym, job)("session.nwb")
