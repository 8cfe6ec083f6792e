"""Settings from files and keywords, lists of subjects, and registered ids."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, make

from bmi_gym import InputError
from bmi_gym.simulation.config import configure
from bmi_gym.tasks import CentreOut


@pytest.fixture
def write_toml(tmp_path):
    def write_config(text):
        (tmp_path / "rig.toml").write_text(text)
        return tmp_path / "rig.toml"

    return write_config


@pytest.mark.parametrize(
    "text", ['scenario = "drift"\nfault_trial = 10', "[scenario]\nfault_trial = 10"]
)
def test_a_scenario_keyword_keeps_the_other_settings_of_the_file(write_toml, text):
    (scenario,) = configure("Cursor2D-v0", write_toml(text), scenario="unit-loss").scenario
    assert (scenario.fault_trial, scenario.silenced, scenario.rate_drift) == (10, 0.5, 0)


def test_a_preset_or_twin_keeps_the_settings_of_the_file_and_an_instance_overrides_them(write_toml):
    path = write_toml("channels = 4\ndaily_turnover = 0.5\nhold_s = 1")
    preset = configure("Cursor2D-v0", path, population="sorted-units", task=CentreOut(hold_s=2))
    assert (preset.population.daily_turnover, preset.population.noise_time_s) == (0.5, 2.5)
    assert preset.task.hold_s == 2
    twin = configure("Cursor2D-v0", path, twin=FIXTURES / "twin-1.json")
    assert (twin.channels, twin.population.daily_turnover, twin.task.hold_s) == (4, 0.5, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("channels = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("channels" + ".a" * 5000 + " = 1", "nested too deeply"),
        ("channels = " + "9" * 5000, "not valid TOML"),
        ("#" * 2**21, "exceeds"),
        ("hold_s = 1\n[task]\nhold_s = 2", "hold_s is given twice"),
    ],
    ids=["arrays", "keys", "integer", "size", "duplicate"],
)
def test_an_unusable_file_is_refused(write_toml, text, message):
    with pytest.raises(InputError, match=message):
        configure("Cursor2D-v0", write_toml(text))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Cursor2D-v0", {"target_radius": 1.4}, "start position inside"),
        ("Cursor3D-v0", {"target_radius": 1}, "start position inside"),
        ("ArmGrasp-v0", {"target_radius": 2}, "start position inside"),
        ("Cursor2D-v0", {"fault_trial": 10}, "no effect"),
        ("Cursor2D-v0", {"drift_time_s": 50}, "no effect"),
        ("Cursor2D-v0", {"reward": "sparse", "task": {"distance_cost": 1}}, "no effect"),
        ("Tone-v0", {"max_speed": 1}, "no effect"),
        ("Tone-v0", {"config": {"channels": 3}}, "path of a TOML file"),
        ("Tone-v0", {"autoreset_mode": "Never"}, "Unknown autoreset_mode"),
        ("Tone-v0", {"max_episode_steps": 0}, "max_episode_steps"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make_vec(f"bmi_gym/{name}", 1, **settings)


@given(st.integers(1, 40), st.integers(0, 2**63))
def test_a_subject_list_is_used_without_replacement(length, seed):
    subjects = list(range(100, 100 + length))
    config = configure("Cursor2D-v0", subject=subjects)
    assert sorted(config.select_subject(seed + row) for row in range(length)) == subjects
    assert sorted(config.select_subject(seed, count) for count in range(length)) == subjects


@pytest.mark.parametrize("name", ["Cursor2D-v0", "AdaptCursor2D-v0"])
@pytest.mark.parametrize("seed", [None, 0, 7])
def test_a_batch_has_each_listed_subject_once(name, seed):
    envs = gymnasium.make_vec(f"bmi_gym/{name}", 4, subject=[10, 11, 12, 13], channels=4)
    assert sorted(envs.reset(seed=seed)[1]["subject"]) == [10, 11, 12, 13]


def test_the_episodes_of_an_adapt_batch_exhaust_the_subject_list():
    envs = gymnasium.make_vec("bmi_gym/AdaptTone-v0", 2, subject=range(8))
    subjects = [envs.reset(seed=seed)[1]["subject"] for seed in (5, None, None, None)]
    assert sorted(np.ravel(subjects)) == list(range(8))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "stable"),
        ({"scenario": "instability", "fault_trial": 3}, "instability"),
        ({"silenced": 0.2}, "unit-loss:silenced=0.2"),
        ({"scenario": "drift", "rate_drift": 0.5}, "drift:rate_drift=0.5"),
    ],
)
def test_info_names_the_scenario(settings, expected):
    assert make("Tone-v0", **settings).reset()[1]["scenario"] == expected


REGISTERING_SCRIPT = """
import gymnasium, bmi_gym
from bmi_gym.plants import Cursor
from bmi_gym.settings import settings
from bmi_gym.tasks import CentreOut

@settings
class Mine(CentreOut):
    scale: float = 1.0

bmi_gym.register("Mine-v0", bmi_gym.Config(Mine(), Cursor(), channels=7))
options = {"vector_kwargs": {"context": "spawn"}, "scale": 2}
envs = gymnasium.make_vec("bmi_gym/Mine-v0", 1, "async", **options)
print(bmi_gym.with_features(envs, lags=1).reset(seed=0)[0].shape, envs.spec.kwargs["env"])
envs.close()
"""


@pytest.mark.slow
def test_a_registered_id_and_features_work_in_a_worker_that_is_not_forked():
    process = subprocess.run(
        [sys.executable, "-c", REGISTERING_SCRIPT], capture_output=True, text=True
    )
    assert process.stdout == "(1, 18) Mine-v0\n", process.stderr
