"""An output directory is reused only for the same inputs, and agents share no helper module."""

import collections
import contextlib
import importlib
import json
import os
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, compare, define_notebook_class

import bmi_gym
from bmi_gym import InputError
from bmi_gym.storage.provenance import SOURCE_VERSION, get_versions

SMALL = {"subjects": 0, "trials": 2, "channels": 4, "time_limit_s": 0.3, "workers": 1}
AGENT = """
import importlib, sys
from pathlib import Path
import numpy as np, bmi_gym
{top}
class Mine(bmi_gym.Agent):
    def act(self, counts, state):
        {body}
"""
RIGHT, UP = [1.0, 0.0], [0.0, 1.0]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("bmi_gym.report.comparison_page", lambda *_: "")
    monkeypatch.chdir(tmp_path)


def run_comparison(agent, **options):
    return compare("Cursor2D-v0", {"a": agent}, **SMALL | {"out": "run"} | options)


def write_agent(body, top="", directory="."):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "mine.py").write_text(AGENT.format(top=top, body=body))
    return f"{directory}/mine.py:Mine"


def assert_reused(agent):
    (chunk,) = Path("run/chunks").iterdir()
    modification_time = chunk.stat().st_mtime_ns
    run_comparison(agent)
    assert chunk.stat().st_mtime_ns == modification_time


class Constant(bmi_gym.Agent):
    def __init__(self, action):
        self.action = action

    def act(self, counts, state):
        return np.array(self.action)


def test_an_agent_with_other_state_is_refused():
    run_comparison(Constant(collections.deque(RIGHT)))
    assert_reused(Constant(collections.deque(RIGHT)))
    with pytest.raises(InputError, match=r"differs in agents\.a\.state"):
        run_comparison(Constant(collections.deque(UP)))


def test_a_notebooks_agent_with_another_slice_is_refused():
    source = "class Mine(bmi_gym.Agent):\n def act(self, counts, state): return counts[{}] - 0.5"
    run_comparison(define_notebook_class(source.format("0:2")))
    assert_reused(define_notebook_class(source.format("0:2")))
    with pytest.raises(InputError, match=r"differs in agents\.a\.state"):
        run_comparison(define_notebook_class(source.format("2:4")))


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ('WEIGHTS = dict(np.load("weights.npz"))', 'return WEIGHTS["bias"]', r"a\.state"),
        ("", 'with np.load("weights.npz") as file: return file["bias"]', r"weights\.npz"),
    ],
    ids=["at import", "while running"],
)
def test_changed_weights_are_refused_by_resume_and_repeat(top, body, message):
    agent = write_agent(body, top)
    np.savez("weights.npz", bias=RIGHT)
    run_comparison(agent)
    assert_reused(agent)
    bmi_gym.repeat("run", "same")
    np.savez("weights.npz", bias=UP)
    with pytest.raises(InputError, match=message):
        run_comparison(agent)
    with pytest.raises(InputError, match=message):
        bmi_gym.repeat("run", "other")


def write_memmap(action):
    np.array(action).tofile("weights")


def write_hdf5(action):
    with pytest.importorskip("h5py").File("weights", "w") as file:
        file["bias"] = action


def write_database(action):
    Path("weights").unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect("weights")) as database:
        database.execute("create table bias as select ? as x, ? as y", action)


@pytest.mark.parametrize(
    ("write_weights", "top", "body"),
    [
        (write_memmap, "", 'return np.array(np.memmap("weights", float))'),
        (write_hdf5, "import h5py", 'with h5py.File("weights") as file: return file["bias"][:]'),
        (
            write_database,
            "import contextlib, sqlite3",
            'with contextlib.closing(sqlite3.connect("weights")) as database: '
            'return database.execute("select * from bias").fetchone()',
        ),
    ],
    ids=["memmap", "h5py", "sqlite3"],
)
def test_changed_weights_are_refused_however_they_are_opened(write_weights, top, body):
    write_weights(RIGHT)
    run_comparison(agent := write_agent(body, top))
    assert_reused(agent)
    write_weights(UP)
    with pytest.raises(InputError, match=r"the file .*weights"):
        run_comparison(agent)


def test_a_file_that_the_agent_updates_in_place_is_not_an_input():
    Path("log").write_text("x")
    os.utime("log", (0, 0))
    agent = write_agent('with open("log", "r+") as file: file.write("y"); return [0, 0]')
    run_comparison(agent)
    Path("log").write_text("z")
    assert_reused(agent)


def test_a_log_that_the_agent_writes_is_not_an_input():
    agent = write_agent('Path("log").write_text("x"); Path("log").read_text(); return [0, 0]')
    run_comparison(agent)
    Path("log").write_text("y")
    assert_reused(agent)


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import helper", "return helper.ACTION"),
        ("", "import helper; return helper.ACTION"),
        ("", 'return importlib.import_module("helper").ACTION'),
    ],
)
def test_an_edit_to_a_helper_takes_effect_and_is_refused_in_the_old_directory(top, body):
    agent = write_agent(body, top)
    Path("helper.py").write_text(f"ACTION = {RIGHT}")
    first = run_comparison(agent)
    assert_reused(agent)
    Path("helper.py").write_text(f"ACTION = {UP}")
    with pytest.raises(InputError, match=r"a\.source|helper\.py"):
        run_comparison(agent)
    assert not run_comparison(agent, out=None).trials.equals(first.trials)


@pytest.mark.parametrize(
    ("top", "body", "helper_path"),
    [
        ("", "import helper; return helper.ACTION", "helper.py"),
        ("", 'return importlib.import_module("helper").ACTION', "helper.py"),
        ("", "from lib import helper; return helper.ACTION", "lib/helper.py"),
        (
            'sys.path.insert(0, str(Path(__file__).parent / "lib"))',
            "import helper; return helper.ACTION",
            "lib/helper.py",
        ),
    ],
)
def test_agents_keep_their_own_helpers_of_the_same_name(top, body, helper_path, monkeypatch):
    specs, search_path = {}, list(sys.path)
    for name, action in (("right", RIGHT), ("up", UP)):
        specs[name] = write_agent(body, top, name)
        Path(name, "lib").mkdir()
        Path(name, helper_path).write_text(f"ACTION = {action}")
    agents = [bmi_gym.make_agent(spec) for spec in specs.values()]
    assert [agent.act(None, None) for agent in agents * 2] == [RIGHT, UP] * 2
    result = compare("Cursor2D-v0", specs, **SMALL, record=True)
    assert [result.recording(name).behavior[-1].tolist() for name in specs] == [RIGHT, UP]
    assert sys.path == search_path and not {"helper", "lib"} & sys.modules.keys()


def test_the_callers_module_of_the_same_name_is_neither_used_nor_replaced(monkeypatch):
    Path("helper.py").write_text(f"ACTION = {RIGHT}")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "helper", helper := importlib.import_module("helper"))
    spec = write_agent("import helper; return helper.ACTION", directory="project")
    Path("project/helper.py").write_text(f"ACTION = {UP}")
    try:
        assert bmi_gym.make_agent(spec).act(None, None) == UP and sys.modules["helper"] is helper
    finally:
        monkeypatch.undo()
        del sys.modules["helper"]


@pytest.mark.parametrize("name", [SOURCE_VERSION, "scikit-learn", "torch"])
def test_a_directory_from_other_versions_is_refused_but_opens(name, monkeypatch):
    monkeypatch.setitem(get_versions(), name, "old")
    run_comparison("random")
    monkeypatch.setitem(get_versions(), name, "new")
    with pytest.raises(InputError, match=f"differs in the version of {name}"):
        run_comparison("random")
    assert bmi_gym.load_result("run").names == ["a"]


def test_a_directory_of_format_1_is_not_resumed():
    (FIXTURES / "comparison-1").copy("run")
    with pytest.raises(InputError, match="earlier bmi_gym"):
        run_comparison("rml")
    assert json.loads(Path("run/run.json").read_text())["format_version"] == 1
