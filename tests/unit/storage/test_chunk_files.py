"""A stored chunk is read back completely, or refused."""

import contextlib

import numpy as np

from bmi_gym.storage.output_directory import DamagedChunkError, OutputDirectory


def test_no_corrupted_byte_changes_a_chunk_silently(tmp_path):
    directory, expected = OutputDirectory(tmp_path), {"a": np.arange(5), "b": np.ones((2, 2))}
    directory.save_chunk("agent", 0, expected)
    (path,) = (tmp_path / "chunks").iterdir()
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 0x81]) + content[index + 1 :])
        with contextlib.suppress(DamagedChunkError):
            np.testing.assert_equal(directory.load_chunk("agent", 0), expected)


def test_an_empty_chunk_differs_from_a_missing_one(tmp_path):
    (directory := OutputDirectory(tmp_path)).save_chunk("agent", 0, {})
    assert [directory.load_chunk("agent", index) for index in (0, 1)] == [{}, None]
