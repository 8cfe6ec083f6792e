"""Decoders have shallow hierarchies and immutable settings, and no other code tests their class."""

import ast
import dataclasses
import re

import numpy as np
import pytest
from support import ROOT

import bmi_gym
from bmi_gym.agents import AGENTS
from bmi_gym.agents.trained import TrainedAdapter, TrainedDecoder
from bmi_gym.simulation.config import configure

DECODERS = [*AGENTS.values(), TrainedAdapter, TrainedDecoder]
INTERFACE_FILES = {"bmi_gym/agent.py", "agents/registry.py"}
"""They tell `Agent` from `BatchAgent`, and an agent from any other object."""


def list_project_classes(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("bmi_gym.")]


@pytest.mark.parametrize("cls", DECODERS, ids=lambda cls: cls.__name__)
def test_a_decoder_has_at_most_three_ancestors_from_this_project(cls):
    assert len(list_project_classes(cls)[1:]) <= 3


def test_no_other_code_tests_for_a_decoders_class():
    names = {base.__name__ for cls in DECODERS for base in list_project_classes(cls)}
    names |= {"Agent", "AnyAgent", "PerSessionAdapter", "Rows"}
    paths = [
        path for top in ("bmi_gym", "agents", "baselines") for path in (ROOT / top).rglob("*.py")
    ]
    violations = []
    for path in paths:
        if path.resolve().relative_to(ROOT.resolve()).as_posix() in INTERFACE_FILES:
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.Call(ast.Name("isinstance" | "issubclass"), [_, classes]):
                    is_violation = bool(names & set(re.findall(r"\w+", ast.unparse(classes))))
                case ast.Call(ast.Name("hasattr"), [target, _]):
                    is_violation = bool(re.search("agent|decoder", ast.unparse(target)))
                case _:
                    continue
            violations += [f"{path}:{node.lineno}"] * is_violation
    assert len(paths) > 100 and violations == []


@pytest.mark.parametrize("name", [name for name in AGENTS if name != "lfads"])
def test_a_decoder_leaves_its_fields_unchanged_on_a_rig(name):
    agent = bmi_gym.make_agent(name)
    requested = dataclasses.asdict(agent)
    agent.reset(configure("Cursor2D-v0", channels=6).rig, [np.random.default_rng(0)])
    assert dataclasses.asdict(agent) == requested


def test_the_settings_in_effect_are_read_only_and_follow_the_plant_and_assignments():
    agent, rng = bmi_gym.make_agent("rml"), np.random.default_rng(0)
    for env, plant in (("Tone-v0", "pitch"), ("Cursor2D-v0", "cursor")):
        agent.reset(configure(env).rig, [rng])
        assert agent.settings.gain == agent.tuned_defaults[plant]["gain"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.settings.gain = 2.0
    agent.gain = 2.0
    assert agent.settings.gain == 2.0


def test_a_decoder_that_was_fitted_offline_acts_in_the_recordings_units():
    rng = np.random.default_rng(0)
    behavior = 40 * rng.normal(size=(400, 2)) + 100
    features = 1e-3 * (behavior @ rng.normal(size=(2, 8)) + rng.normal(size=(400, 8)))
    agent = bmi_gym.make_agent("wiener", history_s=0.05, ridge=0)
    agent.fit(bmi_gym.Recording(features, 0.05, behavior)).active = np.ones(1, bool)
    np.testing.assert_allclose(agent.act(features[:1], None), behavior[:1], atol=3)
