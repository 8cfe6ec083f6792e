"""The chance test of `decode`, and the scores that it leaves blank."""

import dataclasses
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, kstest
from support.synthetic_sessions import draw_drift, draw_noise, make_spike_session

from bmi_gym import InputError, decode
from bmi_gym.baselines import Wiener
from bmi_gym.chance.block_correlation import compute_tracking_statistics
from bmi_gym.report.recordings import summarize_decoding

QUICK = {"tune": False, "subsets": 0, "progress": False}


class FittedOnce(Wiener):
    capabilities = dataclasses.replace(Wiener.capabilities, is_slow_to_fit=True)


@pytest.mark.parametrize("drift", ["random walk", "fault", "trend"])
def test_the_statistic_of_unrelated_drifting_series_is_standard_normal(drift):
    rng, statistics = np.random.default_rng(0), []
    for _ in range(300):
        drifts = (20 * np.abs(draw_drift(rng, drift, (800, 1))) for _ in range(2))
        pair = (values + draw_noise(rng, (800, 1), 5) for values in drifts)
        statistics.append(compute_tracking_statistics(*pair)[0])
    assert kstest(statistics, "norm").pvalue > 0.01


@pytest.mark.parametrize("decoder", [Wiener, FittedOnce])
def test_unrelated_trends_are_not_significant_but_tuning_is(decoder):
    def is_significant(seed, effect):
        recording = make_spike_session(seed, "trend", effect=effect, bin_count=800)
        return decode(recording, decoder(history_s=0.15), **QUICK).decoders.p_value[0] <= 0.05

    assert sum(is_significant(seed, 0) for seed in range(20)) <= binom.ppf(0.99, 20, 0.05)
    assert all(is_significant(seed, 0.4) for seed in range(3))


def test_a_replayed_agent_is_significant_on_tuned_spikes():
    recording = make_spike_session(0, effect=0.5, bin_count=600)
    assert decode(recording, "rml", **QUICK).decoders.p_value[0] == 0.05


def test_a_column_that_is_constant_in_the_test_part_is_blank_and_not_averaged():
    recording = make_spike_session(0, effect=0.4)
    behavior = np.c_[recording.behavior, np.where(np.arange(1000) < 200, 1, 0.1)]
    result = decode(replace(recording, behavior=behavior, columns=()), "wiener", **QUICK)
    assert result.scores.iloc[2, 2:].isna().all()
    assert result.decoders.r2[0] == pytest.approx(result.scores.r2[:2].mean())
    assert result.decoders.p_value[0] == 0.05
    assert "not scored: 2." in summarize_decoding(result).setup
    with pytest.raises(InputError, match="constant in the test part"):
        decode(replace(recording, behavior=behavior[:, 2], columns=()), "wiener", **QUICK)


@pytest.mark.parametrize(("bin_count", "null_draws"), [(1000, 0), (100, 19)])
def test_an_untested_decoder_has_no_p_value_and_no_verdict(bin_count, null_draws):
    recording = make_spike_session(0, effect=0.4, bin_count=bin_count)
    result = decode(recording, "wiener", null_draws=null_draws, **QUICK)
    assert result.decoders[["chance_r2", "chance_high", "p_value"]].isna().all(axis=None)
    assert "not tested against chance" in summarize_decoding(result).verdict[0]


def test_subsets_without_a_dropping_curve_are_refused():
    with pytest.raises(InputError, match="subsets=5 has no effect"):
        decode(make_spike_session(0), FittedOnce, subsets=5)
