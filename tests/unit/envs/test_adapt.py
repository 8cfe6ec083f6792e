"""The environments in which a step is a trial."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from support import compare, make

import bmi_gym
from bmi_gym.agents.steered import SUMMARY, Steered, shift_moments
from bmi_gym.decoding.encoding import Moments
from bmi_gym.ids import ADAPT_IDS

every_id = pytest.mark.parametrize("name", ADAPT_IDS)


def run_session(env, action, seed=0):
    env.reset(seed=seed)
    return [env.step(np.array(action)) for _ in range(env.unwrapped.config.trials_per_session)]


@every_id
def test_both_checkers_pass(name):
    check_env(make(name, render_mode="rgb_array").unwrapped)
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(make(name, render_mode="rgb_array"), skip_render_check=False)


@every_id
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_native_batch_equals_separate_environments(name, mode):
    settings = {"trials_per_session": 3, "channels": 12, "fault_trial": 1}
    if name == "AdaptTone-v0":
        settings |= {"subject": range(100), "max_episode_steps": 2}
    native = gymnasium.make_vec(f"bmi_gym/{name}", 3, autoreset_mode=mode, **settings)
    separate = gymnasium.make_vec(
        f"bmi_gym/{name}", 3, "sync", vector_kwargs={"autoreset_mode": mode}, **settings
    )
    assert data_equivalence(native.reset(seed=7), separate.reset(seed=7), exact=True)
    rng, subjects = np.random.default_rng(0), set()
    for _ in range(9):
        actions = rng.uniform(-1, 1, (3, 5)).astype(np.float32)
        step = native.step(actions)
        assert data_equivalence(step, separate.step(actions), exact=True)
        assert step[0] in native.observation_space
        subjects |= set(native.simulator.subjects)
        if mode == AutoresetMode.DISABLED and step[3].all():
            resets = [envs.reset(options={"reset_mask": step[3]}) for envs in (native, separate)]
            assert data_equivalence(*resets, exact=True)
    assert len(subjects) >= 9


@every_id
def test_a_fixed_action_reproduces_the_session_of_compare(name):
    choice = (-0.3, 0.4, -0.5, -0.2, 0.1)
    steps = run_session(make(name, subject=5, trials_per_session=15), choice, seed=2)
    trials = compare(name, Steered(choice=choice), subjects=5, trials=15, seed=2).trials
    hit_value = 1 - trials.response_s.fillna(0) / (4.5 if "Tone" in name else 5.0)
    assert [step[4]["is_success"] for step in steps] == trials.success.tolist()
    expected = trials.success * hit_value - 0.4 * trials.false_alarms
    np.testing.assert_allclose([step[1] for step in steps], expected, atol=1e-6)
    assert [step[2:4] for step in steps] == [(False, False)] * 14 + [(False, True)]


def test_an_action_scales_the_settings_of_rml():
    agents = {
        "steered": Steered(choice=(-0.5, 0, -1, 0, 0), half_life_s=100, smoothing_s=5),
        "rml": "rml:half_life_s=10:smoothing_s=0.5",
    }
    result = compare("Cursor2D-v0", agents, subjects=0, trials=4, record=True)
    np.testing.assert_allclose(*(result.recording(name).behavior for name in agents), atol=5e-3)


def test_recentring_equals_accumulating_shifted_counts():
    rng = np.random.default_rng(0)
    x, counts, weights = rng.random((3, 20, 2)), rng.poisson(3, (3, 20, 4)), rng.random((3, 20))
    fractions, shift = np.array([0, 0.3, 1]), rng.standard_normal((3, 4))
    recentred, expected = Moments(3, 2, 4), Moments(3, 2, 4)
    recentred.add_bins(x, counts, weights)
    shift_moments(recentred.sums, fractions, shift)
    expected.add_bins(x, counts + (fractions[:, None] * shift)[:, None], weights)
    np.testing.assert_allclose(recentred.sums, expected.sums, rtol=1e-4)


def test_the_summary_shows_the_gain_and_a_fault():
    env = make("AdaptCursor2D-v0", scenario="unit-loss", fault_trial=20, trials_per_session=21)
    slow, fast = (
        np.array([step[0] for step in run_session(env, (0, a, 0, 0, 0))]) for a in (-1, 1)
    )
    speed, shift = SUMMARY.index("recent_speed"), SUMMARY.index("rate_shift")
    assert fast[19, speed] > 1.3 * slow[19, speed]
    assert slow[20, shift] > slow[10:20, shift].max() + 1


@pytest.mark.parametrize(
    ("action", "message"), [([0, np.nan, 0, 0, 0], "finite"), ([0, 0], "shape")]
)
def test_an_invalid_action_is_refused_and_changes_no_state(action, message):
    env = make("AdaptCursor2D-v0", channels=8)
    env.reset(seed=0), env.step(np.zeros(5))
    reference = copy.deepcopy(env)
    with pytest.raises(bmi_gym.InputError, match=message):
        env.step(action)
    assert data_equivalence(env.step(np.ones(5)), reference.step(np.ones(5)), exact=True)


def test_sessions_start_and_end_together():
    envs = gymnasium.make_vec("bmi_gym/AdaptTone-v0", 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((2, 5)))
    with pytest.raises(bmi_gym.InputError, match="all true"):
        envs.reset(options={"reset_mask": np.array([True, False])})
