"""The axes of spikes and behaviour, in MATLAB, NPZ and Kilosort files."""

import itertools
import struct
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support.recording_files import (
    COUNTS,
    TIME,
    VELOCITY,
    assert_equals_sample,
    make_cells,
    make_spike_trains,
    make_struct_array,
    write_kilosort,
    write_mat,
    write_mat73,
    write_npz,
)

from bmi_gym import InputError, load_recording

SPANS = [slice(a, b) for a, b in itertools.pairwise([0, 25, 26, 45, 60])]
each_matlab_version = pytest.mark.parametrize("write", [write_mat, write_mat73])


@pytest.mark.parametrize("write", [write_npz, write_mat])
@pytest.mark.parametrize("counts", [COUNTS, COUNTS.T])
@pytest.mark.parametrize("velocity", [VELOCITY, VELOCITY.T])
def test_matrices_load_in_either_orientation(tmp_path, write, counts, velocity):
    path = write(tmp_path, spikes=counts, vel=velocity, time=TIME)
    assert_equals_sample(load_recording(path, behavior="VEL"))


def test_the_behavior_orients_a_matrix_with_more_channels_than_bins(tmp_path):
    path = write_npz(tmp_path, counts=np.tile(COUNTS, 18), vel=VELOCITY)
    assert load_recording(path, behavior="vel", dt=0.05).channels == 90


def test_sparse_counts_load(tmp_path):
    path = write_mat(tmp_path, spikes=scipy.sparse.csc_array(COUNTS.astype(float)), vel=VELOCITY)
    assert_equals_sample(load_recording(path, behavior="vel", dt=0.05))


def test_sparse_counts_load_from_v73(tmp_path):
    path, matrix = write_mat73(tmp_path, vel=VELOCITY), scipy.sparse.csc_array(COUNTS)
    with pytest.importorskip("h5py").File(path, "r+") as file:
        group = file.create_group("spikes")
        group.attrs["MATLAB_sparse"] = len(COUNTS)
        group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)
    assert_equals_sample(load_recording(path, behavior="vel", dt=0.05))


def test_the_spike_times_of_two_areas_are_joined(tmp_path):
    trains = make_cells([make_spike_trains(COUNTS)])
    path = write_mat(tmp_path, m1=trains[:, :2], pmd=trains[:, 2:])
    assert_array_equal(load_recording(path, spikes="m1,pmd").counts, COUNTS)


def test_a_cell_of_counts_for_each_channel_loads(tmp_path):
    path = write_mat(tmp_path, spikes=make_cells([COUNTS.T]), vel=VELOCITY)
    assert_equals_sample(load_recording(path, behavior="vel", dt=0.05, layout="channel,bin"))


def test_a_pattern_selects_one_train_per_unit_even_of_equal_lengths(tmp_path):
    trains = {f"unit{i}": train for i, train in enumerate(make_spike_trains(COUNTS, 12))}
    path = write_npz(tmp_path, **trains, vel=VELOCITY, t=TIME)
    assert_equals_sample(load_recording(path, spikes="unit[0-9]", behavior="vel"))
    path = write_npz(tmp_path, unit0=[0.01, 0.02, 0.07], unit1=[0.03, 0.06, 0.08])
    assert load_recording(path, spikes="unit*").counts.tolist() == [[2, 1], [1, 2]]


@each_matlab_version
@pytest.mark.parametrize("form", ["struct", "cells", "trains", "transposed", "nested", "labels"])
def test_trials_stored_separately_load_with_breaks(tmp_path, write, form):
    counts, velocity = [COUNTS[span] for span in SPANS], make_cells([[VELOCITY[s] for s in SPANS]])
    trains = make_cells([make_spike_trains(trial) for trial in counts])
    arrays = {
        "struct": {"R": make_struct_array(spikes=make_cells([counts]), vel=velocity)},
        "cells": {"spikes": make_cells([[trial.T for trial in counts]]), "vel": velocity},
        "trains": {"spikes": trains, "vel": velocity},
        "transposed": {"spikes": trains.T, "vel": velocity},
        "nested": {"R": make_struct_array(spikes=make_cells([list(trains)]), vel=velocity)},
        "labels": {
            "spikes": COUNTS,
            "vel": VELOCITY,
            "trial": np.repeat(range(4), [25, 1, 19, 15]),
        },
    }[form]
    recording = load_recording(write(tmp_path, **arrays), behavior="vel", sample_s=0.05)
    assert_equals_sample(recording)
    expected = [[span.start, span.stop] for span in SPANS]
    assert recording.stretches.tolist() == recording.spans.tolist() == expected


@each_matlab_version
def test_a_struct_array_with_two_axes_is_read_in_matlab_order(tmp_path, write):
    def arrange_cells(values):
        return make_cells([np.split(values, 6)]).reshape(3, 2).T

    trials = make_struct_array(spikes=arrange_cells(COUNTS), vel=arrange_cells(VELOCITY))
    assert_equals_sample(load_recording(write(tmp_path, R=trials), behavior="vel", dt=0.05))


@each_matlab_version
def test_struct_fields_keep_their_order_and_their_cell_shape(tmp_path, write):
    fields = {f"unit{name}": column for name, column in zip("zaybx", COUNTS.T, strict=True)}
    grid = make_cells([make_spike_trains(COUNTS[span]) for span in SPANS])
    path = write(tmp_path, S=fields | {"trains": grid})
    assert_array_equal(load_recording(path, spikes="unit*", dt=0.05).counts, COUNTS)
    recording = load_recording(path, spikes="trains", layout="trial,channel")
    assert_array_equal(recording.counts, COUNTS)


def test_three_axes_require_a_layout(tmp_path):
    path = write_npz(tmp_path, spikes=COUNTS.reshape(4, 15, 5).T, vel=VELOCITY.reshape(4, 15, 2))
    with pytest.raises(InputError, match=r"5 x 15 x 4.*Set layout"):
        load_recording(path, behavior="vel", dt=0.05)
    assert_equals_sample(load_recording(path, behavior="vel", dt=0.05, layout="channel,bin,trial"))


@pytest.mark.parametrize("layout", ["trial,bin,channel", "bin,bin", "bin,row", "channel,slot"])
def test_a_layout_that_does_not_fit_is_refused(tmp_path, layout):
    with pytest.raises(InputError, match="layout"):
        load_recording(write_npz(tmp_path, spikes=COUNTS), layout=layout, dt=0.05)


@pytest.mark.parametrize("options", [{}, {"behavior": "lfp"}, {"behavior": "direction"}])
def test_the_raster_of_one_unit_is_not_read_as_a_population(tmp_path, options):
    raster, time = np.tile(COUNTS.T > 2, (3, 1)), 0.01 * np.arange(60)
    path = write_mat(tmp_path, spikes=raster, lfp=raster / 3, direction=np.arange(15), t=time)
    with pytest.raises(InputError, match="trial,bin"):
        load_recording(path, **options)
    recording = load_recording(path, layout="trial,bin", behavior="lfp")
    assert_array_equal(recording.counts.reshape(15, 60), raster)
    assert recording.trials.direction.tolist() == list(range(15))
    recording = load_recording(path, layout="trial,bin", behavior="direction")
    assert_array_equal(recording.behavior[:, 0], np.arange(15).repeat(60))


def test_the_spike_times_of_one_unit_load_unless_they_could_be_a_list_of_many(tmp_path):
    train = make_spike_trains(COUNTS)[0]
    assert_array_equal(load_recording(write_mat(tmp_path, spikes=train)).counts, COUNTS[:, :1])
    with pytest.raises(InputError, match="set units"):
        load_recording(write_mat(tmp_path, spikes=train, cluster=np.arange(len(train)) % 2))


@pytest.mark.parametrize("padding", [np.nan, 0, -1])
def test_padding_is_not_read_as_spike_times(tmp_path, padding):
    padded = pd.DataFrame(map(pd.Series, make_spike_trains(COUNTS))).fillna(padding).to_numpy()
    recording = load_recording(write_mat(tmp_path, spikes=padded), layout="channel,spike")
    assert_array_equal(recording.counts, COUNTS)
    path = write_mat(tmp_path, spikes=np.r_[0.01, 0.07, [padding] * 5])
    assert load_recording(path, layout="spike").counts.tolist() == [[1], [1]]


def test_integer_times_of_one_unit_are_not_read_as_counts(tmp_path):
    times = [0, 14, 18, 0, 3, 0, 16]
    path = write_npz(tmp_path, SpikeTime=times, trial=[1, 1, 1, 2, 2, 3, 3])
    with pytest.raises(InputError, match="Set layout to spike"):
        load_recording(path, dt=0.01)
    options = {"layout": "spike", "time_unit": "ms", "dt": 0.01}
    assert load_recording(path, **options).counts[:, 0].tolist() == [1, 2, 2, 1, 1]
    path = write_npz(tmp_path, SpikeTime=times, trial=[1, 1, 1, 2, 2, 1, 1])
    with pytest.raises(InputError, match="distinct label"):
        load_recording(path, **options)


@pytest.mark.parametrize("options", [{"units": "unit"}, {"layout": "spike"}])
def test_unsigned_spike_times_that_restart_are_split_by_trial(tmp_path, options):
    times = np.array([10, 60, 140, 20, 70, 120, 5, 149], "u2")
    path = write_mat(tmp_path, spikes=times, unit=[4] * 8, trial=[1, 1, 1, 2, 2, 2, 3, 3])
    recording = load_recording(path, time_unit="ms", **options)
    assert recording.counts.reshape(3, 3).tolist() == [[1, 1, 1], [1, 1, 1], [1, 0, 1]]


def test_a_matlab_object_beside_the_spikes_is_skipped(tmp_path):
    def pack_element(element_type, data):
        return struct.pack("<II", element_type, len(data)) + data + bytes(-len(data) % 8)

    path = write_mat(tmp_path, spikes=COUNTS, vel=VELOCITY)
    metadata = write_mat(tmp_path / "..", x=np.zeros((6, 1), "u4")).read_bytes()[128:]
    names = b"".join(pack_element(1, name) for name in (b"label", b"MCOS", b"string"))
    opaque = pack_element(14, pack_element(6, struct.pack("<II", 17, 0)) + names + metadata)
    path.write_bytes(path.read_bytes() + opaque)
    assert_equals_sample(load_recording(path, behavior="vel", dt=0.05))
    with pytest.raises(InputError, match=r"label \(1 x 1 opaque\) must hold real numbers"):
        load_recording(path, behavior="label", dt=0.05)


@pytest.mark.parametrize("name", ["broadband", "S/broadband"])
def test_a_large_variable_is_read_only_if_it_is_reported(tmp_path, name):
    path = write_mat73(tmp_path, S={"spikes": COUNTS}, vel=VELOCITY)
    with pytest.importorskip("h5py").File(path, "r+") as file:
        file.create_dataset(name, (10**9, 128), "i2", chunks=(1000, 128))
        del file["S"].attrs["MATLAB_fields"]
    assert_equals_sample(load_recording(path, behavior="vel", dt=0.05))
    with pytest.raises(InputError, match="128,000,000,000 values"):
        load_recording(path, behavior="broadband", dt=0.05)


def test_the_sabes_layout_sums_slots_and_splits_reaches(tmp_path):
    time, empty = 100 + 0.004 * np.arange(500), np.zeros((0, 0))
    slots = [[[99.95, 100.01, 100.02], [100.03]], [empty, empty], [[101.99], [100.5, 100.6]]]
    arrays = {"t": time[:, None], "cursor_pos": np.c_[3 * time, -time], "spikes": make_cells(slots)}
    arrays["target_pos"] = np.repeat([[1.0, 2.0], [5.0, 2.0]], [200, 300], axis=0)
    path = write_mat73(tmp_path, **arrays, chan_names=make_cells([["M1 1"], ["M1 2"], ["M1 3"]]))
    names = {"behavior": "cursor_pos", "position": "cursor_pos"}
    recording = load_recording(path, **names, differentiate=True, dt=0.1)
    assert recording.counts.sum(axis=0).tolist() == [4, 0, 3]
    assert recording.counts[:2, 0].tolist() == [1, 3]
    assert recording.labelled.tolist() == [False] + [True] * 20
    assert_allclose(recording.behavior[1:], [[3, -1]] * 20)
    assert recording.spans.tolist() == [[1, 9], [9, 21]]


@each_matlab_version
def test_a_pyaldata_struct_gives_its_areas_bin_size_cues_and_results(tmp_path, write):
    series = {"M1_spikes": COUNTS[:, :3], "PMd_spikes": COUNTS[:, 3:], "vel": VELOCITY}
    fields = {name: np.split(values, 3) for name, values in series.items()}
    fields |= {"bin_size": [0.01] * 3, "idx_goCueTime": [5, np.nan, 1], "result": list("RAR")}
    trials = make_struct_array(**{name: make_cells([cells]) for name, cells in fields.items()})
    options = {"spikes": "*_spikes", "behavior": "vel", "success": "result=R"}
    recording = load_recording(write(tmp_path, trial_data=trials), dt=0.02, **options)
    assert_array_equal(recording.counts, COUNTS[::2] + COUNTS[1::2])
    assert recording.trials.wait_bins.tolist() == [2, 10, 0]
    assert recording.trials.success.tolist() == [True, False, True]


def test_a_kilosort_directory_omits_noise_and_keeps_its_own_clock_rate(tmp_path):
    directory = write_kilosort(tmp_path, make_spike_trains(COUNTS, 12))
    files = [directory, write_npz(tmp_path, vel=VELOCITY, time=1000 * TIME)]
    options = {"behavior": "vel", "time_unit": "ms"}
    assert_equals_sample(load_recording(files, **options))
    (directory / "cluster_group.tsv").write_text("cluster_id\tgroup\n3\tnoise\n6\tgood\n9\tmua\n")
    assert_array_equal(load_recording(files, **options).counts, COUNTS[:, [0, 2, 3, 4]])
    assert_array_equal(load_recording(files, spikes="good", **options).counts, COUNTS[:, [2]])
    (directory / "params.py").unlink()
    with pytest.raises(InputError, match="spike_clock_hz"):
        load_recording(directory)
    assert load_recording(directory, spike_clock_hz=30000).counts.shape == (60, 4)


def test_only_hdf5_formats_require_h5py(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for write in (write_mat, write_npz):
        path = write(tmp_path, spikes=COUNTS, behavior=VELOCITY, time=TIME)
        assert_equals_sample(load_recording(path))
    with pytest.raises(InputError, match=r'pip install "\.\[data\]"'):
        load_recording(path.rename(tmp_path / "data.nwb"))
