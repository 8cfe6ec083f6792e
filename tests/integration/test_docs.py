"""The manual's examples run, its links resolve, and its generated pages are current."""

import importlib.util
import re
import runpy
import shlex
import shutil
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
import scipy.io
from PIL import Image
from support import ROOT, compare, run_cli

import bmi_gym
from bmi_gym.decoding.network import TrainingPlan
from bmi_gym.simulation.config import ENVIRONMENTS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))
HAS_H5PY = importlib.util.find_spec("h5py") is not None


def read_blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def select_runnable(examples):
    return [example for example in examples if HAS_H5PY or ".nwb" not in example]


def skip_if_incomplete(examples):
    if omitted_count := len(examples) - len(select_runnable(examples)):
        pytest.skip(f"NWB files need h5py: omitted {omitted_count} of {len(examples)} examples.")


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A user's session, and a simulated file with the layout and length of stevenson2011."""
    directory = tmp_path_factory.mktemp("inputs")
    result = compare("Cursor2D-v0", "kalman", subjects=0, trials=60, channels=24, record=True)
    if HAS_H5PY:
        bmi_gym.export_session(result, directory / "session.nwb")
    session = result.recording("kalman")
    bins = np.arange(15_536) % len(session)
    series = {"spikes": session.counts[bins].T, "handVel": session.behavior[bins].T}
    scipy.io.savemat(directory / "public.mat", series | {"time": 0.05 * np.arange(len(bins))})
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    """A new directory. Nothing is downloaded or stays registered, and networks train 3 steps."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "bmi_gym.recordings.readers.download_public_set", lambda _: input_directory / "public.mat"
    )
    monkeypatch.setattr(TrainingPlan, "count_steps", lambda *_: 3)
    with mock.patch.dict(ENVIRONMENTS), mock.patch.dict(gymnasium.registry):
        yield


@pytest.mark.slow
@parametrize_pages([page for page in PAGES if read_blocks(page)])
def test_python_examples_run(page, working_directory, input_directory):
    shutil.copytree(input_directory, ".", dirs_exist_ok=True)
    blocks = read_blocks(page)
    Path("page.py").write_text("\n".join(select_runnable(blocks)), "utf-8")
    runpy.run_path("page.py", run_name="__main__")
    skip_if_incomplete(blocks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page_name", "module"), [("quick-start.md", "mine"), ("extending.md", "touch")]
)
def test_commands_run_on_the_first_example(page_name, module, working_directory, capsys):
    page = ROOT / "docs" / page_name
    Path(f"{module}.py").write_text(read_blocks(page)[0], "utf-8")
    commands = "".join(read_blocks(page, "sh")).splitlines()
    for command in select_runnable(commands):
        with mock.patch.dict(ENVIRONMENTS), mock.patch.dict(gymnasium.registry):
            exit_code, _, stderr = run_cli(capsys, *shlex.split(command)[1:])
        assert exit_code == 0, f"{command}\n{stderr}"
    assert Path("runs", module, "report.html").exists()
    skip_if_incomplete(commands)


def list_anchors(page):
    text = page.read_text("utf-8")
    titles = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
    return slugs + re.findall(r'<a id="(.*?)">', text)


@parametrize_pages(PAGES)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


def test_readme_links_to_every_page():
    links = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(links) == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_generated_page_is_current(name):
    actual = (ROOT / "docs" / name).read_text("utf-8")
    assert actual == GENERATOR["format_page"](name), "Run python docs/generate.py."


@pytest.mark.parametrize("env", bmi_gym.IDS)
def test_environment_has_a_small_clip(env):
    with Image.open(path := GENERATOR["CLIP_DIRECTORY"] / f"{env}.gif") as clip:
        assert clip.n_frames > 10 and path.stat().st_size < 170_000


def test_citation_names_this_version():
    assert f"\nversion: {bmi_gym.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
