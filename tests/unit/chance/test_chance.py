"""The false-positive rate and the power of the chance tests."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import stats
from support import compare

import bmi_gym
from bmi_gym.agent import Rows

SUBJECTS = range(200, 400)


def compute_p_values(env, agent, **options):
    options = {"subjects": SUBJECTS, "null_draws": 19} | options
    p_values = compare(env, agent, **options).sessions.p_value
    assert p_values.notna().all()  # NaN would count as not significant.
    return p_values


class OpenLoopAgent(bmi_gym.BatchAgent, Rows):
    """Ignores the counts, and acts on the bin index and the mean cue time."""

    def __init__(self, policy):
        self.policy = policy

    def reset(self, rig, rng):
        self.axes = rig.action_dim
        self.bin_index, self.cue_bin = np.zeros(len(rng), int), np.full(len(rng), 20.0)

    def act(self, counts, state):
        self.bin_index += self.active
        return np.broadcast_to(self.policy(self, state), (len(counts), self.axes))

    def update(self, trial):
        cued = trial.responding.any(axis=1)
        self.cue_bin += 0.1 * cued * (trial.responding.argmax(axis=1) - self.cue_bin)
        self.bin_index[:] = 0


def sweep_targets(agent, state):
    angle = agent.bin_index // 12 * np.pi / 4
    return 4 * (np.c_[np.cos(angle), np.sin(angle)] - state[:, :2])


OPEN_LOOP_POLICIES = {
    "constant": ("Cursor2D-v0", lambda agent, state: 0.1),
    "sweep": ("Cursor2D-v0", sweep_targets),
    "swing": ("Tone-v0", lambda agent, state: 0.33 * (agent.bin_index[:, None] // 8 % 2)),
    "timing": (
        "Tone-v0",
        lambda agent, state: 0.33 * (agent.bin_index > agent.cue_bin + 20)[:, None],
    ),
}


@pytest.mark.parametrize("name", OPEN_LOOP_POLICIES)
def test_agents_that_ignore_the_counts_are_at_chance(name):
    env, policy = OPEN_LOOP_POLICIES[name]
    days = 2 if name == "timing" else 1
    p = compute_p_values(env, OpenLoopAgent(policy), trials=12, sessions=days, channels=2)
    assert np.sum(p[days - 1 :: days] <= 0.05) <= 20


@pytest.mark.parametrize(
    ("env", "agent"), [("Tone-v0", "gage"), ("Cursor2D-v0", "rml"), ("ArmGrasp-v0", "rml")]
)
def test_p_is_uniform_when_the_subject_ignores_the_task(env, agent):
    p = compute_p_values(env, agent, scenario="ignores-task", trials=12, channels=12)
    assert np.sum(p <= 0.05) <= 20
    assert stats.chisquare(np.histogram(p, np.linspace(0.025, 1.025, 6))[0]).pvalue > 0.001


@pytest.mark.parametrize("scenario", ["unit-loss", "instability"])
def test_a_recording_fault_causes_no_false_positive(scenario):
    options = {"subjects": SUBJECTS[:48], "trials": 30, "fault_trial": 15, "channels": 24}
    result = compare(
        "Cursor2D-v0",
        ["rml", "random"],
        scenario=scenario,
        ignores_task=True,
        null_draws=19,
        **options,
    )
    assert result.agents.p_value.min() > 0.05


@pytest.mark.slow
def test_unrelated_real_spikes_inflate_false_positives_of_shuffle_but_not_replay(data):
    spikes = scipy.io.loadmat(data / "stevenson2011" / "m1_stevenson_2011.mat")["spikes"]
    units = spikes[np.random.default_rng(0).choice(len(spikes), 12, replace=False)]
    counts = units.reshape(12, -1, 2).sum(axis=2).T
    assert np.sum(compute_p_values("Tone-v0", "gage", playback=counts, trials=50) <= 0.05) <= 20
    shuffled = compute_p_values(
        "Tone-v0", "gage", playback=counts, chance="shuffle", subjects=range(40)
    )
    assert np.mean(shuffled <= 0.05) > 0.15


@pytest.mark.parametrize("chance", ["replay", "tone-times", "shuffle"])
def test_a_trained_rat_is_above_chance(chance):
    p = compute_p_values(
        "Tone-v0", "gage", experience="trained", subjects=SUBJECTS[:20], chance=chance
    )
    assert np.mean(p <= 0.05) >= 0.9


def test_rml_is_above_chance_and_the_oracle_is_not_tested():
    result = compare(
        "Cursor2D-v0", ["rml", "oracle"], subjects=SUBJECTS[:20], trials=20, null_draws=19
    )
    p = result.sessions.set_index("agent").p_value
    assert np.mean(p["rml"] <= 0.05) >= 0.95 and p["oracle"].isna().all()
    assert result.agents.above_chance.tolist() == [True, pd.NA]


def test_redrawn_tone_times_give_a_known_chance_level():
    """A pitch that is on the target for 6 bins in every 100 has a hold in 45 windows of 100."""
    agent = OpenLoopAgent(lambda agent, state: 0.33 * (agent.bin_index[:, None] % 100 < 6))
    agent.update = lambda trial: None
    result = compare("Tone-v0", agent, chance="tone-times", null_draws=300, trials=60)
    assert result.agents.chance_rate[0] == pytest.approx(0.45, abs=0.015)


def test_playback_wraps_around_without_losing_a_bin():
    counts = np.arange(200)[:, None] * [1, 0]
    result = compare("Cursor2D-v0", "random", playback=counts, trials=5, record=True)
    assert set(np.diff(result.recording("random").counts[:, 0]) % 200) == {1}
