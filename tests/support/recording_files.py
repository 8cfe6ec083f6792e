"""Sample data, and a writer for each recording format."""

import datetime

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

_RNG = np.random.default_rng(0)
COUNTS, VELOCITY = _RNG.poisson(2, (60, 5)), _RNG.normal(size=(60, 2)).round(3)
TIME = 12 + 0.05 * np.arange(60)


def assert_equals_sample(recording):
    assert recording.dt == pytest.approx(0.05)
    assert_array_equal(recording.counts, COUNTS)
    assert_allclose(recording.behavior, VELOCITY)


def make_spike_trains(counts, start=0.0):
    """Ascending times for each channel, which give `counts` in 50 ms bins from `start`."""
    bins = [np.repeat(np.arange(len(channel)), channel) for channel in counts.T]
    return [start + 0.05 * b + np.linspace(0.0113, 0.0391, len(b)) for b in bins]


def make_cells(rows):
    cells = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(cells.shape):
        cells[row, column] = rows[row][column]
    return cells


def make_struct_array(**fields):
    """Each field is a cell array, and all have the same shape."""
    struct = np.empty(next(iter(fields.values())).shape, [(name, object) for name in fields])
    for name, cells in fields.items():
        struct[name] = cells
    return struct


def write_npz(directory, **arrays):
    np.savez(directory / "data.npz", **arrays)
    return directory / "data.npz"


def write_mat(directory, **arrays):
    scipy.io.savemat(directory / "data.mat", arrays)
    return directory / "data.mat"


def write_mat73(directory, **arrays):
    """Write the HDF5 layout of MATLAB's -v7.3. A dict is a scalar struct."""
    h5py, path = pytest.importorskip("h5py"), directory / "data73.mat"

    def write_references(group, name, cells):
        targets = file.require_group("#refs#")
        references = np.empty(cells.shape[::-1], h5py.ref_dtype)
        for index, cell in np.ndenumerate(cells.T):
            references[index] = write_node(targets, f"n{next(node_ids)}", cell).ref
        return group.create_dataset(name, data=references)

    def write_node(group, name, value):
        if isinstance(value, str):
            codes = np.array([[ord(character)] for character in value], "u2")
            node, matlab_class = group.create_dataset(name, data=codes), "char"
        elif fields := list(value) if isinstance(value, dict) else np.asarray(value).dtype.names:
            node, matlab_class = group.create_group(name), "struct"
            names = make_cells([[np.frombuffer(field.encode(), "S1") for field in fields]])[0]
            node.attrs.create("MATLAB_fields", names, dtype=h5py.vlen_dtype("S1"))
            for field in fields:
                if isinstance(value, dict):
                    write_node(node, field, value[field])
                elif value.size == 1:
                    write_node(node, field, value[field].item())
                else:
                    write_references(node, field, value[field])
        elif (value := np.atleast_2d(value)).dtype == object:
            node, matlab_class = write_references(group, name, value), "cell"
        else:
            data = value.T.astype(float) if value.size else np.array(value.shape, "u8")
            node, matlab_class = group.create_dataset(name, data=data), "double"
            node.attrs.update({} if value.size else {"MATLAB_empty": 1})
        node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return node

    node_ids = iter(range(10**6))
    with h5py.File(path, "w", userblock_size=128 * 4) as file:
        for name, value in arrays.items():
            write_node(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def make_nwb(trains=(), **unit_columns):
    pynwb = pytest.importorskip("pynwb")
    nwb = pynwb.NWBFile("test", "test", datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC))
    for train in trains:
        nwb.add_unit(spike_times=train, **unit_columns)
    return nwb


def make_series(name, data, **options):
    """A time series, by default on the clock `TIME`."""
    clock = {} if {"rate", "timestamps"} & set(options) else {"rate": 20.0, "starting_time": 12.0}
    return pytest.importorskip("pynwb").TimeSeries(
        name=name, data=data, **{"unit": "m"} | clock | options
    )


def write_nwb(directory, nwb, *series):
    for item in series:
        nwb.add_acquisition(item)
    with pytest.importorskip("pynwb").NWBHDF5IO(directory / "data.nwb", "w") as writer:
        writer.write(nwb, cache_spec=False)
    return directory / "data.nwb"


def write_kilosort(directory, trains, sample_rate=30000):
    """Cluster ids are 0, 3, 6 and so on."""
    (directory := directory / "sorted").mkdir(exist_ok=True)
    samples = (sample_rate * np.concatenate(trains)).astype("u8")
    clusters, order = (
        np.repeat(3 * np.arange(len(trains)), list(map(len, trains))),
        samples.argsort(),
    )
    np.save(directory / "spike_times.npy", samples[order, None])
    np.save(directory / "spike_clusters.npy", clusters[order].astype("i4"))
    (directory / "params.py").write_text(f"raise SystemExit\nsample_rate = {sample_rate}.\n")
    return directory
