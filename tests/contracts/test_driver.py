"""An agent receives the same calls in closed loop, from a recording and on a rig."""

import re

import numpy as np
import pytest
from support import compare

import bmi_gym
from bmi_gym import Block, Decoder
from bmi_gym.simulation.config import configure

TRIALS = r"(begin (act )+update )"


class CallLogger(bmi_gym.Agent):
    def __init__(self, uses="target"):
        self.uses, self.calibration_trials, calls = uses, 2, []
        # A function survives the copies that are made of an agent.
        self.log, self.get_calls = lambda name: calls.append(name), lambda: " ".join([*calls, ""])

    def reset(self, rig, rng):
        self.axes = rig.action_dim
        self.log("reset")

    def fit(self, recording):
        self.log("fit")

    def new_session(self):
        self.log("session")

    def new_trial(self):
        self.log("begin")

    def act(self, counts, state):
        self.log("act")
        return np.zeros(self.axes)

    def update(self, trial):
        self.log("update")


def make_recording():
    rng = np.random.default_rng(0)
    return bmi_gym.Recording(rng.poisson(2, (120, 6)), 0.05, rng.normal(0, 0.3, (120, 2)))


def run_in_closed_loop(agent, days):
    options = {"subjects": 0, "trials": 3, "sessions": days, "channels": 6, "workers": 1}
    compare("Cursor2D-v0", {"logger": agent}, **options)


def run_on_a_recording(agent, days):
    bmi_gym.replay(agent, make_recording())


def run_on_a_rig(agent, days):
    decoder = Decoder(agent, configure("Cursor2D-v0", channels=6, dt_s=0.05).rig)
    for _ in range(days):
        decoder.begin_session()
        if agent.uses == "supervised":
            decoder.calibrate(make_recording())
        for _ in range(3):
            decoder.begin_trial()
            decoder.step(np.ones(6), np.zeros(4))
            decoder.end_trial([1, 0], success=False)


@pytest.mark.parametrize("uses", ["target", "supervised"])
@pytest.mark.parametrize(
    ("run", "days"), [(run_in_closed_loop, 2), (run_on_a_recording, 1), (run_on_a_rig, 2)]
)
def test_every_source_makes_the_same_sequence_of_calls(run, days, uses):
    run(agent := CallLogger(uses), days)
    day = "fit " * (uses == "supervised") + TRIALS + "{3}"
    assert re.fullmatch("reset " + "session ".join([day] * days), agent.get_calls())


def test_a_frozen_block_omits_only_the_updates():
    agent, protocol = CallLogger(), [Block(1), Block(2, frozen=True)]
    compare("Cursor2D-v0", {"logger": agent}, subjects=0, protocol=protocol, channels=6, workers=1)
    assert re.fullmatch(f"reset {TRIALS}(begin (act )+){{2}}", agent.get_calls())
