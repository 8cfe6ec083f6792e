"""Each field of an NWB file has the meaning that the schema gives it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.recording_files import (
    COUNTS,
    TIME,
    VELOCITY,
    assert_equals_sample,
    make_nwb,
    make_series,
    make_spike_trains,
    write_nwb,
)

from bmi_gym import InputError, load_recording

h5py, pynwb = pytest.importorskip("h5py"), pytest.importorskip("pynwb")
TRAINS = make_spike_trains(COUNTS, 12)


def test_series_keep_their_clocks_scales_and_masks(tmp_path):
    nwb = make_nwb(TRAINS, obs_intervals=[[12.0, 13.0], [13.52, 15.0]])
    x, y = (np.repeat(column, 5) for column in (VELOCITY.T - 1) / 0.5)
    options = {"conversion": 0.5, "offset": 1.0, "rate": 100.0}
    parts = [
        make_series("x", x, starting_time=12.0, **options),
        make_series("y", np.r_[np.zeros(100), y[:-50]], starting_time=11.0, **options),
    ]
    container = pynwb.behavior.BehavioralTimeSeries(time_series=parts, name="finger_vel")
    mask = make_series("eval_mask", TIME < 14.49, timestamps=TIME)
    recording = load_recording(write_nwb(tmp_path, nwb, container, mask), behavior="finger_vel")
    assert_array_equal(recording.counts, COUNTS)
    assert_allclose(recording.behavior[:50], VELOCITY[:50], atol=1e-12)
    assert np.isnan(recording.behavior[50:]).all()
    assert (recording.columns, recording.stretches.tolist()) == (("x", "y"), [[0, 20], [31, 60]])


def test_sample_numbers_stored_as_spike_times_are_refused(tmp_path):
    path = write_nwb(tmp_path, make_nwb([(30000 * train).round() for train in TRAINS]))
    with pytest.raises(InputError, match=r"all integers.*spike_clock_hz"):
        load_recording(path)
    assert_array_equal(load_recording(path, spike_clock_hz=30000).counts, COUNTS)


def test_channel_conversion_applies_to_a_series_in_the_analysis_group(tmp_path):
    nwb, factors = make_nwb(TRAINS), [4.0, 0.5]
    nwb.add_analysis(make_series("emg", (VELOCITY - 1) / factors / 2, conversion=2.0, offset=1.0))
    with h5py.File(path := write_nwb(tmp_path, nwb), "r+") as file:
        file["analysis/emg/channel_conversion"] = factors
    assert_equals_sample(load_recording(path, behavior="emg"))


@pytest.mark.parametrize("spikes", ["spike_times", "counts"])
def test_invalid_and_unobserved_times_are_missing_for_any_kind_of_spikes(tmp_path, spikes):
    nwb = make_nwb(TRAINS, obs_intervals=[[12.5, 15.0]])
    nwb.add_invalid_time_interval(13.0, 13.5)
    nwb.add_invalid_time_interval(14.5, np.nan)
    path = write_nwb(
        tmp_path, nwb, make_series("counts", COUNTS), make_series("behavior", VELOCITY)
    )
    assert load_recording(path, spikes=spikes).stretches.tolist() == [[10, 20], [30, 50]]


def test_trials_may_refer_to_a_series_and_lack_a_stop(tmp_path):
    nwb, series = make_nwb(TRAINS), make_series("behavior", VELOCITY)
    nwb.add_trial_column("side", "Text.")
    for start, stop in [(12.0, 12.5), (13.0, np.nan), (14.0, 14.5)]:
        reference = pynwb.base.TimeSeriesReference(0, 10, series)
        nwb.trials.add_row(start_time=start, stop_time=stop, timeseries=[reference], side="left")
    cues = pynwb.event.EventsTable(name="cues", description="Go cues.")
    for time in (12.5, 14.0):
        cues.add_row(timestamp=time)
    nwb.add_events_table(cues)
    recording = load_recording(path := write_nwb(tmp_path, nwb, series))
    assert recording.spans.tolist() == [[0, 10], [20, 40], [40, 50]]
    assert recording.trials.side.tolist() == ["left"] * 3
    assert load_recording(path, trial_start="cues").spans.tolist() == [[10, 40], [40, 60]]


@pytest.mark.parametrize(
    ("name", "intervals"),
    [("trials", [(0.0, 0.0), (0.0, 0.0)]), ("states", [(12.0, 14.0), (13.0, 15.0)])],
)
def test_empty_or_overlapping_intervals_are_not_trials(tmp_path, name, intervals):
    nwb, table = make_nwb(TRAINS), pynwb.epoch.TimeIntervals(name=name)
    for interval in intervals:
        table.add_interval(*interval)
    nwb.add_time_intervals(table)
    recording = load_recording(write_nwb(tmp_path, nwb))
    assert recording.trials.empty
    assert "empty or overlap" in recording.describe()


def test_a_series_must_have_one_timestamp_per_sample(tmp_path):
    path = write_nwb(tmp_path, make_nwb(TRAINS), make_series("vel", VELOCITY, timestamps=TIME))
    with h5py.File(path, "r+") as file:
        del file["acquisition/vel/timestamps"]
        file["acquisition/vel/timestamps"] = TIME[:57]
    with pytest.raises(InputError, match="60 samples and 57 timestamps"):
        load_recording(path, behavior="vel")


def test_only_time_none_overrides_a_valid_clock(tmp_path):
    series = make_series("behavior", VELOCITY, rate=25.0, starting_time=12.0)
    path = write_nwb(tmp_path, make_nwb(TRAINS), series)
    with pytest.raises(InputError, match="contradicts the file's clock"):
        load_recording(path, sample_s=0.05)
    assert_equals_sample(load_recording(path, time="none", sample_s=0.05))


def test_a_rate_that_holds_the_period_with_timestamps_at_bin_ends(tmp_path):
    series = make_series("behavior", VELOCITY, rate=0.05, starting_time=12.05)
    path = write_nwb(tmp_path, make_nwb(TRAINS), series)
    with pytest.raises(InputError, match=r"sample_s=0\.05"):
        load_recording(path)
    assert_equals_sample(load_recording(path, sample_s=0.05, timestamp_at="end"))
