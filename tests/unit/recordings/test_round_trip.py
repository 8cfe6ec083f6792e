"""A random recording, in any format and layout, is read back exactly or is refused."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import recording_files as files
from support.recording_files import make_cells, make_spike_trains, make_struct_array

from bmi_gym import InputError, load_recording


class Session(NamedTuple):
    counts: np.ndarray
    """[trial, bin, channel]"""
    behavior: np.ndarray
    """[trial, bin, column]"""
    order: list
    """The stored order of the axes."""

    def get_axes(self, *omitted):
        return [axis for axis in self.order if axis not in omitted]

    def transpose(self, values, *omitted):
        axes = [axis for axis in ("trial", "bin", "channel") if axis not in omitted]
        return values.transpose([axes.index(axis) for axis in self.get_axes(*omitted)])

    def concatenate(self):
        counts, behavior = np.vstack(self.counts), np.vstack(self.behavior)
        return counts, behavior, 3 + 0.05 * np.arange(len(counts))


def make_session(trial_count, bin_count, channel_count, column_count, order, seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1, (trial_count, bin_count, channel_count))
    counts[:, 1] += 1  # A list of spikes cannot represent a silent unit.
    return Session(counts, rng.normal(size=(trial_count, bin_count, column_count)).round(4), order)


def store_matrix(session):
    counts, behavior, time = session.concatenate()
    arrays = {"spikes": session.transpose(counts, "trial"), "time": time}
    return arrays | {"behavior": session.transpose(behavior, "trial")}, session.get_axes("trial")


def store_cube(session):
    arrays = {"spikes": session.transpose(session.counts), "dt": 0.05}
    return arrays | {"behavior": session.transpose(session.behavior)}, session.order


def store_labelled_rows(session):
    arrays, axes = store_matrix(session)
    trial_count, bin_count = session.counts.shape[:2]
    trial, time = np.divmod(np.arange(trial_count * bin_count), bin_count)
    return arrays | {"trial": trial + 7, "time": 0.05 * time}, axes


def store_count_cells(session):
    cells = {
        name: make_cells([[session.transpose(trial, "trial") for trial in values]])
        for name, values in {"spikes": session.counts, "behavior": session.behavior}.items()
    }
    return cells | {"dt": 0.05}, ["trial", *session.get_axes("trial")]


def store_struct_array(session):
    cells = store_count_cells(session)[0]
    struct = make_struct_array(spikes=cells["spikes"], behavior=cells["behavior"])
    return {"R": struct, "dt": 0.05}, session.get_axes("trial")


def store_train_cells(session):
    counts, behavior, time = session.concatenate()
    cells = make_cells([make_spike_trains(counts, 3)])
    return {"spikes": cells, "behavior": behavior, "time": time}, ["channel", "spike"]


def store_padded_trains(session):
    arrays = store_train_cells(session)[0]
    padded = pd.DataFrame(map(pd.Series, arrays["spikes"][0])).to_numpy().T
    axes = [axis.replace("bin", "spike") for axis in session.get_axes("trial")]
    return arrays | {"spikes": session.transpose(padded, "trial")}, axes


def store_train_grid(session):
    cells = session.transpose(make_cells([make_spike_trains(c) for c in session.counts]), "bin")
    arrays = {"spikes": cells, "behavior": make_cells([list(session.behavior)]), "dt": 0.05}
    return arrays, session.get_axes("bin")


def store_spike_list(session):
    arrays = store_train_cells(session)[0]
    trains = arrays["spikes"][0]
    times, units = np.concatenate(trains), np.repeat(range(len(trains)), list(map(len, trains)))
    return arrays | {"spikes": np.sort(times), "unit": 10 * units[times.argsort()]}, None


def write_csv(directory, **arrays):
    """One file for each number of rows."""
    tables = {}
    for name, values in arrays.items():
        frame = pd.DataFrame(values)
        names = [name] if values.ndim == 1 else [f"{name}{index}" for index in frame]
        tables.setdefault(name in ("spikes", "unit") and "unit" in arrays, []).append(
            frame.set_axis(names, axis=1)
        )
    for key, frames in tables.items():
        pd.concat(frames, axis=1).to_csv(directory / f"{key}.csv", index=False)
    return [directory / f"{key}.csv" for key in tables]


def write_nwb(directory, spikes, behavior, time):
    series = [files.make_series("behavior", behavior, timestamps=time)]
    if spikes.dtype != object:
        series.append(files.make_series("spikes", spikes, rate=20.0, starting_time=3.0))
    return files.write_nwb(
        directory, files.make_nwb(spikes[0] if series[1:] == [] else ()), *series
    )


def write_kilosort(directory, spikes, **arrays):
    return [files.write_kilosort(directory, spikes[0]), files.write_npz(directory, **arrays)]


NUMERIC = [store_matrix, store_cube, store_labelled_rows, store_padded_trains, store_spike_list]
CELLS = [store_count_cells, store_struct_array, store_train_cells, store_train_grid]
BY_TRIAL = [
    store_cube,
    store_labelled_rows,
    store_count_cells,
    store_struct_array,
    store_train_grid,
]
FORMATS = {
    files.write_npz: NUMERIC,
    files.write_mat: NUMERIC + CELLS,
    files.write_mat73: NUMERIC + CELLS,
    write_csv: [store_matrix, store_labelled_rows, store_padded_trains, store_spike_list],
    write_nwb: [store_matrix, store_train_cells],
    write_kilosort: [store_train_cells],
}
ROW_MAJOR = ["trial", "bin", "channel"]
SESSIONS = st.builds(
    make_session,
    st.sampled_from([1, 2, 4, 5]),
    st.sampled_from([4, 5, 12]),
    st.sampled_from([1, 2, 4, 5]),
    st.integers(1, 3),
    st.permutations(ROW_MAJOR),
    st.integers(0, 99),
)


@pytest.mark.parametrize(
    ("write", "store"), [(write, store) for write, stores in FORMATS.items() for store in stores]
)
@settings(max_examples=6)
@given(session=SESSIONS)
@example(session=make_session(1, 4, 1, 1, ROW_MAJOR[::-1], 0))
@example(session=make_session(4, 4, 4, 3, ROW_MAJOR[::-1], 0))
def test_a_recording_round_trips(tmp_path_factory, write, store, session):
    if write in (write_csv, write_nwb):
        session = session._replace(order=ROW_MAJOR)
    arrays, axes = store(session)
    path, (counts, behavior, _) = (
        write(tmp_path_factory.mktemp("a"), **arrays),
        session.concatenate(),
    )
    options = {"units": "unit"} if axes is None else {}
    if write is write_csv:
        options |= {"spikes": "spikes*", "behavior": "behavior*"}
    for layout in {None, axes and ",".join(axes)}:
        try:
            recording = load_recording(path, layout=layout, **options)
        except InputError:
            if layout or axes is None:  # Only inference may fail.
                raise
            continue
        assert recording.dt == pytest.approx(0.05)
        assert_array_equal(recording.counts, counts)
        assert_allclose(recording.behavior, behavior)
        stretch_count = len(session.counts) if store in BY_TRIAL else 1
        assert len(recording.stretches) == stretch_count
