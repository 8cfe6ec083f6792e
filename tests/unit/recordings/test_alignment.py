"""Clocks, units and trials: each is interpreted correctly, or is refused with the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.recording_files import (
    COUNTS,
    TIME,
    VELOCITY,
    assert_equals_sample,
    make_cells,
    make_spike_trains,
    write_mat,
    write_npz,
)

from bmi_gym import InputError, load_recording
from bmi_gym.recordings.binning import SpikeTimes, bin_spike_times

SAMPLE = {"spikes": COUNTS, "behavior": VELOCITY, "time": TIME}
SPIKE_TIMES = np.concatenate(make_spike_trains(COUNTS, 12))
UNITS = np.repeat([3, 11, 12, 40, 41], COUNTS.sum(axis=0))
STARTS = TIME[::10]


@given(
    st.lists(st.integers(-500, 5000), min_size=1, max_size=60),
    st.integers(1, 100),
    st.sampled_from(["f4", "f8"]),
)
def test_binning_equals_integer_division(milliseconds, width, dtype):
    spikes = SpikeTimes.from_trains([(np.array(milliseconds) / 1000).astype(dtype)])
    grid = bin_spike_times(spikes, width / 1000, (0, 1))
    bins = np.array(milliseconds) // width
    expected = np.bincount(bins - min(bins.min(), 0), minlength=len(grid.counts))
    assert_array_equal(grid.counts[:, 0], expected)


def test_a_clock_gap_and_a_nan_are_missing_and_wider_bins_keep_every_spike(tmp_path):
    rows, counts = np.r_[0:20, 27:60], COUNTS.astype(float)
    counts[40, 2] = np.nan
    path = write_npz(tmp_path, counts=counts[rows], vel=VELOCITY[rows], time=TIME[rows])
    assert load_recording(path).stretches.tolist() == [[0, 20], [27, 40], [41, 60]]
    wide = load_recording(path, behavior="vel", dt=0.1)
    assert wide.counts.sum() == np.nansum(counts[rows])
    assert np.flatnonzero(wide.missing).tolist() == [10, 11, 12, 13, 20]
    assert_allclose(wide.behavior[0], VELOCITY[:2].mean(axis=0))


def test_a_slow_series_is_interpolated_but_not_across_its_gaps(tmp_path):
    t = np.r_[0:1.01:0.2, 2:3.01:0.2]
    path = write_npz(tmp_path, spike_times=[0.3, 2.9], unit=[0, 0], t=t, x=2 * t)
    behavior = load_recording(path, units="unit", behavior="x", dt=0.1).behavior[:30, 0]
    centres = 0.1 * np.arange(30) + 0.05
    assert_allclose(behavior, np.where((centres > 1) & (centres < 2), np.nan, 2 * centres))


def test_bins_follow_a_binned_behavior_across_a_gap_of_any_length(tmp_path):
    time, spikes = TIME + 1.02 * (TIME > 13.49), SPIKE_TIMES + 1.02 * (SPIKE_TIMES > 13.5)
    path = write_npz(tmp_path, spikes=spikes, unit=UNITS, behavior=VELOCITY, time=time)
    recording = load_recording(path, units="unit")
    assert_equals_sample(recording.select_bins(recording.labelled))


def test_a_clock_may_list_the_edges_of_the_bins(tmp_path):
    path = write_npz(tmp_path, **SAMPLE | {"time": np.r_[TIME, 15]}, trial_start=STARTS)
    assert_equals_sample(recording := load_recording(path))
    assert recording.spans[0].tolist() == [0, 10]


def test_any_role_may_be_a_column_of_a_matrix(tmp_path):
    arrays = {"events": np.c_[SPIKE_TIMES, UNITS].astype(">f8"), "table": [STARTS, STARTS + 0.2]}
    path = write_npz(tmp_path, **SAMPLE, **arrays)
    options = {"trial_start": "table[:1]", "trial_stop": "table[1:]"}
    recording = load_recording(path, spikes="events[0:1]", units="events[1:2]", **options)
    assert_equals_sample(recording)
    assert recording.spans[1].tolist() == [10, 14]


def test_each_file_is_aligned_by_its_own_clock(tmp_path):
    files = [
        write_npz(tmp_path, spikes=COUNTS, t=TIME),
        write_mat(tmp_path, v=TIME + 1, t=TIME + 1),
    ]
    behavior = load_recording(files, behavior="v").behavior[:, 0]
    assert_allclose(behavior, np.r_[[np.nan] * 20, TIME[20:]])


@pytest.mark.parametrize("name", ["v_time", "vTimestamps", "t_v"])
def test_a_clock_named_after_a_series_precedes_the_default_clock(tmp_path, name):
    path = write_npz(tmp_path, spikes=COUNTS, time=TIME, v=TIME + 1, **{name: TIME + 1})
    behavior = load_recording(path, behavior="v").behavior[:, 0]
    assert_allclose(behavior, np.r_[[np.nan] * 20, TIME[20:]])


def test_the_time_within_a_trial_is_not_the_clock_of_the_labels(tmp_path):
    trial, trial_time = np.divmod(np.arange(60), 20)
    path = write_npz(tmp_path, **SAMPLE, trial=trial, trial_time=0.05 * trial_time)
    assert len(load_recording(path).trials) == 3


def test_counts_are_joined_only_if_their_clocks_are_equal(tmp_path):
    first, second = {"n": COUNTS[:, :2], "t": TIME}, {"n": COUNTS[:, 2:], "t": TIME}
    files = [write_npz(tmp_path, **first), write_mat(tmp_path, **second)]
    assert_array_equal(load_recording(files, spikes="*/n").counts, COUNTS)
    path = write_mat(tmp_path, a=first, b=second | {"t": TIME + 1})
    with pytest.raises(InputError, match="clocks differ"):
        load_recording(path, spikes="*/n")


def test_rates_that_were_rounded_to_whole_hertz_are_recognized(tmp_path):
    path = write_npz(tmp_path, spikes=(COUNTS / 0.03).round())
    with pytest.raises(InputError, match="rates in Hz"):
        load_recording(path, dt=0.03)
    assert_array_equal(load_recording(path, dt=0.03, spike_unit="hz").counts, COUNTS)


def test_silent_units_do_not_make_the_rate_implausible(tmp_path):
    trains = make_spike_trains(COUNTS) + [np.zeros(0)] * 3000
    assert load_recording(write_mat(tmp_path, spikes=make_cells([trains]))).channels == 3005


def test_a_low_rate_is_refused_only_without_a_behavior_to_confirm_the_unit(tmp_path):
    t = np.arange(0, 2000, 0.2)
    path = write_npz(tmp_path, spikes=0.37 + 13 * np.arange(150), t=t, x=t)
    assert load_recording(path, behavior="x").counts.sum() == 150
    with pytest.raises(InputError, match=r"below 0\.1 Hz.*spike_clock_hz"):
        load_recording(path)


def test_a_unit_may_be_active_for_a_small_part_of_a_session(tmp_path):
    t = np.arange(0, 1000, 0.2)
    path = write_npz(tmp_path, spikes=np.arange(500.1, 600, 0.5), t=t, behavior=t)
    assert load_recording(path).counts.sum() == 200


def test_a_few_trials_on_the_session_clock_start_at_their_own_spikes(tmp_path):
    trains = make_cells([make_spike_trains(COUNTS[a : a + 20], a) for a in (0, 20, 40)])
    recording = load_recording(write_mat(tmp_path, spikes=trains), layout="trial,channel")
    assert_array_equal(recording.counts, COUNTS)


def test_an_explicit_unit_confirms_a_slow_clock(tmp_path):
    path = write_npz(tmp_path, spikes=COUNTS, time=np.arange(60))
    assert load_recording(path, time_unit="s").dt == 1


def test_a_behavior_named_like_a_clock_is_not_the_clock(tmp_path):
    path = write_npz(tmp_path, spikes=COUNTS, t=VELOCITY[:, 0])
    assert_allclose(load_recording(path, behavior="t", dt=0.05).behavior, VELOCITY[:, :1])


def test_a_rounded_clock_is_restored(tmp_path):
    time = np.arange(60) / 60
    path = write_npz(tmp_path, spikes=COUNTS, behavior=time, time=time.round(2))
    recording = load_recording(path, differentiate=True)
    assert recording.dt == pytest.approx(1 / 60, rel=0.01)
    assert_allclose(recording.behavior, 1, rtol=0.01)


@pytest.mark.parametrize(
    ("arrays", "options", "cause", "fix"),
    [
        ({"spikes": 20 * COUNTS}, {}, "rates in Hz", {"spike_unit": "hz"}),
        ({"time": 1000 * TIME}, {}, "milliseconds", {"time_unit": "ms"}),
        ({"time": np.arange(60)}, {"dt": 0.05}, "indices", {"time": "none"}),
        ({"time": [0], "bin_size": 50}, {}, "bin width", {"sample_s": 0.05}),
        ({"time": (TIME / 0.04).round() * 0.04}, {}, "rounded clock", {"sample_s": 0.05}),
        (
            {"spikes": 1000 * SPIKE_TIMES, "unit": UNITS},
            {"units": "unit"},
            "span 2,978 s",
            {"spike_clock_hz": 1000},
        ),
        (
            {"spikes": (30000 * SPIKE_TIMES).round(), "unit": UNITS},
            {"units": "unit"},
            "all integers",
            {"spike_clock_hz": 30000},
        ),
        (
            {"spikes": 10 * SPIKE_TIMES, "unit": UNITS},
            {"units": "unit"},
            "but behavior spans 12 to 15 s",
            {"spike_clock_hz": 10},
        ),
        ({"trial_start": 1 + np.arange(0, 60, 10)}, {}, "outside", {"index_base": 1}),
        ({"trial_start": STARTS, "go_time": 1000 * STARTS}, {}, "outside", {"onset": "none"}),
    ],
)
def test_the_option_that_a_refusal_names_gives_the_right_result(
    tmp_path, arrays, options, cause, fix
):
    path = write_npz(tmp_path, **SAMPLE | arrays)
    with pytest.raises(InputError, match=f"{cause}.*{next(iter(fix))}"):
        load_recording(path, **options)
    recording = load_recording(path, **options, **fix)
    assert_equals_sample(recording)
    if "trial_start" in arrays:
        assert recording.spans[:, 0].tolist() == list(range(0, 60, 10))


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({}, {"behavior": "speed"}, r"(?s)named 'speed'.*spikes \(60 x 5.*behavior \(60 x 2"),
        ({}, {"behavior": "behavior[1:3]"}, "from 2 columns"),
        ({"counts": COUNTS}, {}, "Set spikes"),
        ({"spikes": COUNTS - 1}, {}, "has -1 in bin"),
        ({"spikes": COUNTS / 3}, {}, "non-negative integers"),
        ({"spikes": COUNTS + 500}, {}, "median rate"),
        ({"spikes": make_cells([[1, 2]])}, {}, "pickled"),
        ({"spikes": 12 + SPIKE_TIMES % 0.3, "u": UNITS}, {"units": "u"}, "restart in each trial"),
        ({"spikes": SPIKE_TIMES + 2.8, "u": UNITS}, {"units": "u"}, "unit or origin"),
        ({"spikes": np.r_[np.nan, SPIKE_TIMES[1:]], "u": UNITS}, {"units": "u"}, "empty values"),
        ({"spikes": 12 + SPIKE_TIMES % 1, "u": UNITS}, {"units": "u"}, "restart in each trial"),
        ({"spikes": np.r_[COUNTS[1:], [COUNTS[1:].sum(axis=0)]]}, {}, "row of totals"),
        ({"spikes": np.c_[50 * np.arange(60), COUNTS]}, {}, "Column 0 of spikes is a clock"),
        ({"spikes": np.tile(COUNTS > 2, 20)}, {}, "raster of one unit"),
        ({"behavior": np.zeros(0)}, {"behavior": "behavior"}, "is empty"),
        ({"trial": np.where(np.arange(60) % 20, np.nan, TIME)}, {}, "Label every sample"),
        ({"trial_start": STARTS, "trial_stop": 1000 * STARTS}, {}, "lie outside"),
        ({"trial_start": 12 + np.arange(6) / 1000}, {}, "shorter than half a bin"),
        ({"time": TIME[::-1]}, {}, "must increase"),
        ({"time": np.r_[TIME[:-1], 1e9]}, {}, "The limit is"),
        ({"time": TIME[:3]}, {}, "no clock"),
        ({"clock": TIME[:3]}, {"time": "clock"}, "no series has that length"),
        ({"t": TIME + 1}, {}, "could be time or t"),
        ({"behavior": VELOCITY[:50]}, {}, "50 samples where spikes has 60"),
        ({"a": STARTS}, {"trial_start": "a", "trial_stop": "a"}, "stop after it starts"),
        ({"trial_start": STARTS[::-1]}, {}, "must be sorted"),
        ({}, {"dt": 0.07}, "must be a multiple"),
        ({}, {"spike_clock_hz": 1000}, "holds counts"),
        ({}, {"spike": "spikes"}, "Did you mean 'spikes'"),
        ({}, {"trials": "1-5"}, "No trials"),
    ],
)
def test_invalid_data_is_refused_with_the_cause(tmp_path, arrays, options, cause):
    with pytest.raises(InputError, match=cause):
        load_recording(write_npz(tmp_path, **SAMPLE | arrays), **options)


def test_bins_after_the_spikes_end_are_missing(tmp_path):
    arrays = {"spikes": SPIKE_TIMES, "unit": UNITS, "time": np.r_[TIME, TIME + 3]}
    path = write_npz(tmp_path, **arrays, behavior=np.tile(VELOCITY, (2, 1)))
    assert load_recording(path, units="unit").stretches.tolist() == [[0, 60]]


def test_zero_padding_of_trials_is_missing(tmp_path):
    cube = (COUNTS + 1).reshape(3, 20, 5)
    cube[1, 12:] = cube[2, 15:] = 0
    recording = load_recording(
        write_npz(tmp_path, spikes=cube), layout="trial,bin,channel", dt=0.05
    )
    assert recording.stretches.tolist() == [[0, 20], [20, 32], [40, 55]]


def test_labelled_trials_on_one_clock_end_at_their_gaps(tmp_path):
    trial = np.arange(60) // 20
    recording = load_recording(write_npz(tmp_path, spikes=COUNTS, trial=trial, time=TIME + trial))
    assert recording.spans.tolist() == [[0, 20], [40, 60], [80, 100]]


def test_a_table_of_trials_is_joined_by_label(tmp_path):
    pd.DataFrame({"trial": [9, 7, 8], "success": [1, 0, 0]}).to_csv(tmp_path / "trials.csv")
    path = write_npz(tmp_path, spikes=COUNTS, trial=7 + np.arange(60) // 20)
    recording = load_recording([path, tmp_path / "trials.csv"], dt=0.05)
    assert recording.trials.success.tolist() == [False, False, True]


@pytest.mark.parametrize("origins", [STARTS, 0 * STARTS])
def test_onsets_may_be_relative_to_the_session_or_the_trial(tmp_path, origins):
    path = write_npz(tmp_path, **SAMPLE, trial_start=STARTS, go_time=origins + 0.2)
    assert load_recording(path).trials.wait_bins.tolist() == [4] * 6


@pytest.mark.parametrize("form", ["rows", "columns", "cells", "each sample"])
def test_target_columns_are_selected_in_any_form_and_outcomes_are_optional(tmp_path, form):
    points = np.arange(18.0).reshape(6, 3)
    by_bin = points.repeat(10, axis=0)
    goal = {"rows": points, "columns": points.T, "cells": make_cells([points])}.get(form, by_bin)
    path = write_mat(tmp_path, position=COUNTS[:, :3], time=TIME, trial_start=STARTS, goal=goal)
    recording = load_recording(path, "cursor", position="position[1:]", target="goal[1:]")
    assert_array_equal(recording.signals["targets"], by_bin[:, 1:])
    assert "success" not in recording.trials


def test_one_target_without_trials_is_refused(tmp_path):
    path = write_npz(tmp_path, position=VELOCITY, target=np.ones(2), time=TIME)
    with pytest.raises(InputError, match="target has 2 samples where position has 60"):
        load_recording(path, "cursor")
