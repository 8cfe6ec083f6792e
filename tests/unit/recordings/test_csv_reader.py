"""CSV files with the variations of manual editing and spreadsheet export."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support.recording_files import COUNTS, TIME, VELOCITY, assert_equals_sample

from bmi_gym import InputError, load_recording

TABLE = pd.DataFrame({"time": TIME.round(2), "vel x": VELOCITY[:, 0], "vel y": VELOCITY[:, 1]})
TABLE[[f"unit{i}" for i in range(5)]] = COUNTS
CLEAN, EUROPEAN = TABLE.to_csv(index=False), TABLE.to_csv(index=False, sep=";", decimal=",")
TOTALS = ",".join(map(str, COUNTS.sum(axis=0)))
MILLISECONDS = TABLE.assign(time=1000 * TIME).to_csv(index=False)


def load_text(directory, text, encoding="utf-8", **options):
    (directory / "data.csv").write_bytes(text.encode(encoding))
    names = {"spikes": "unit*", "behavior": "vel_x,vel_y"}
    return load_recording(directory / "data.csv", **names | options)


VALID = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
    "title and blank rows": "Monkey J, day 2\n\n" + CLEAN.replace("\n", "\n\n"),
    "empty cells": "Session 4;;;;;;;\n;;;;;;;\n" + EUROPEAN + ";;;;;;;\n",
    "tabs": CLEAN.replace(",", "\t"),
    "text with commas": TABLE.assign(goal="(1,0)").to_csv(index=False, sep="\t"),
    "text with semicolons": TABLE.assign(tags="a;b").to_csv(index=False),
    "padded commas": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "index": TABLE.to_csv(),
    "row of units": MILLISECONDS.replace("\n", "\nms,m/s,m/s,-,-,-,-,-\n", 1),
    "units in the header": MILLISECONDS.replace("time", "Time (ms)").replace("l x", "l x [m/s]"),
}
INVALID = {
    "truncated": CLEAN[:-9],
    "Line 4 .* '12.1o' under time": CLEAN.replace("12.1,", "12.1o,"),
    "Line 4 .* '12.100' under time": EUROPEAN.replace("12,1;", "12.100;"),
    "Line 4 .* more columns": CLEAN.replace("12.1,", "12,1,"),
    "Line 5 .* more columns": CLEAN.replace("12.15,", "1,2,1,5,"),
    "Line 2 .* row of totals": CLEAN.replace("\n", f"\n,,,{TOTALS}\n", 1),
    "Line 62 .* row of totals": f"{CLEAN},,,{TOTALS}",
    "Sample 61 .* has no time": CLEAN + ",,,1,1,1,1,1",
    "unit_all is the sum": TABLE.assign(unit_all=COUNTS.sum(axis=1)).to_csv(index=False),
    "no table": "",
}


@pytest.mark.parametrize("variant", VALID)
def test_a_variant_loads_like_the_clean_file(tmp_path, variant):
    assert_equals_sample(load_text(tmp_path, VALID[variant]))


@pytest.mark.parametrize("cause", INVALID)
def test_an_invalid_file_is_refused_with_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        load_text(tmp_path, INVALID[cause])


def test_an_invalid_first_value_does_not_hide_the_header(tmp_path):
    text = "Monkey J, day 2\nspike,unit\n#REF!,a\n0.2,a\n0.3,b\n"
    with pytest.raises(InputError, match=r"Line 3 .* under spike"):
        load_text(tmp_path, text, spikes="spike", units="unit", behavior=None)


def test_another_encoding_is_refused(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        load_text(tmp_path, CLEAN, "utf-16")


def test_a_pattern_excludes_the_behavior_and_the_clock(tmp_path):
    assert_equals_sample(load_text(tmp_path, CLEAN, spikes="*"))
    with pytest.raises(InputError, match="column1 is a row number"):
        load_text(tmp_path, VALID["index"], spikes="*")
    with pytest.raises(InputError, match="both spikes and behavior"):
        load_text(tmp_path, CLEAN, spikes="vel*")


@pytest.mark.parametrize("delimiter", ", ")
def test_a_row_for_each_channel_requires_a_layout(tmp_path, delimiter):
    np.savetxt(path := tmp_path / "a.txt", COUNTS.T, delimiter=delimiter)
    with pytest.raises(InputError, match="Set layout"):
        load_recording(path, spikes="*", dt=0.05)
    recording = load_recording(path, spikes="*", dt=0.05, layout="channel,bin")
    assert_array_equal(recording.counts, COUNTS)


@pytest.mark.parametrize("header", [False, range(5), range(1, 6), [101, 102, 205, 310, 311]])
def test_channel_ids_in_the_header_are_not_counts(tmp_path, header):
    pd.DataFrame(COUNTS).to_csv(
        path := tmp_path / "a.csv", index=False, header=header and [*header]
    )
    assert_array_equal(load_recording(path, spikes="*", dt=0.05).counts, COUNTS)


def test_control_characters_in_names_are_escaped(tmp_path):
    recording = load_text(tmp_path, CLEAN.replace("vel y", "vel\x1b[2J"), behavior="vel*")
    assert recording.columns == ("vel x", r"vel\x1b[2J")
    assert "\x1b" not in recording.describe()
