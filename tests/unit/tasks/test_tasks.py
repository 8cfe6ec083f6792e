"""Each task's rules, and the plants, driven by scripted actions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import get_zero_action, make, run_trial, steer_to_target

from bmi_gym.plants import arm
from bmi_gym.plants.pitch import to_hz, to_position
from bmi_gym.world import BASELINE, CUE, RESPONSE, WAIT

seeds = st.integers(0, 10**6)
HIGH, LOW = to_position(10_000), to_position(1_500)


def get_record(env):
    simulator = env.unwrapped.simulator
    return simulator.task.view_state(simulator.world)[0]


def is_success(steps):
    return steps[-1][4]["is_success"]


def sum_rewards(steps):
    return sum(step[1] for step in steps)


def test_the_tone_windows_are_the_papers():
    radius = make("Tone-v0").unwrapped.rig.target_radius
    edges = to_hz(np.add.outer([0, HIGH, LOW], [-radius, radius])) / 1000
    np.testing.assert_allclose(edges, [[2.90, 5.52], [7.24, 13.81], [1.09, 2.07]], atol=0.01)


@given(seeds)
def test_a_perfect_tone_trial_has_the_papers_timing(seed):
    env, phases = make("ToneTwoTarget-v0", reward="sparse"), []

    def policy(step, state, target):
        phases.append(int(get_record(env)["phase"]))
        return target

    steps = run_trial(env, policy, seed)
    lengths = {phase: len(list(run)) for phase, run in itertools.groupby(phases)}
    assert list(lengths) == [WAIT, BASELINE, CUE, RESPONSE]
    assert 55 <= lengths[WAIT] <= 167
    assert [lengths[phase] for phase in (BASELINE, CUE, RESPONSE)] == [6, 10, 6]
    assert is_success(steps) and sum_rewards(steps) == 1


def test_a_tone_trial_can_time_out_in_two_phases_or_be_wrong():
    env = make("ToneTwoTarget-v0", reward="sparse")
    assert run_trial(env, get_zero_action, seed=0)[-1][3] and get_record(env)["response_bins"] == 50
    wrong = run_trial(env, lambda step, state, target: (target != 0) * (HIGH + LOW - target))
    assert wrong[-1][2] and sum_rewards(wrong) == -1
    assert run_trial(env, lambda *_: [-1.0])[-1][3] and get_record(env)["phase"] == BASELINE


@pytest.mark.parametrize("reward", ["sparse", "shaped"])
def test_an_open_loop_oscillation_hits_in_every_tone_trial_but_loses_reward(reward):
    env = make("Tone-v0", reward=reward)
    trials = [run_trial(env, lambda step, *_: [HIGH * (step // 8 % 2)], seed) for seed in range(10)]
    assert all(map(is_success, trials))
    assert max(map(sum_rewards, trials)) < 0


@pytest.mark.parametrize("dt_s", [0.004, 0.02, 0.045, 0.1])
def test_the_hold_lasts_its_time_at_any_bin_width(dt_s):
    env = make("Cursor2D-v0", dt_s=dt_s, hold_s=0.4, channels=4)
    steps = run_trial(env, steer_to_target, seed=0)
    inside = [np.linalg.norm(s[0][4:6] - s[4]["target"]) <= 0.2 for s in steps]
    assert is_success(steps) and sum(inside) == round(0.4 / dt_s)


def test_leaving_the_target_restarts_the_hold_or_fails_the_one_attempt():
    def enter_and_exit(step, state, target):
        return target * (1 if step < 7 else -1 if step < 9 else step < 11)

    assert len(run_trial(make("Cursor2D-v0"), enter_and_exit, seed=0)) == 9 + 7
    steps = run_trial(make("Cursor2D-v0", one_attempt=True), enter_and_exit, seed=0)
    assert len(steps) == 9 and steps[-1][2] and not is_success(steps)


def test_the_cursor_is_pinned_through_the_delay_and_the_freeze():
    env = make("Cursor2D-v0", dt_s=0.05, delay_s=0.5, freeze_s=0.2, channels=4)
    moved = [step[0][4:6].any() for step in run_trial(env, steer_to_target, seed=0)]
    assert moved.index(True) == 14


@pytest.mark.parametrize(("name", "count"), [("Cursor2D-v0", 8), ("Cursor3D-v0", 8)])
def test_centre_out_targets_are_balanced_unit_vectors(name, count):
    env = make(name, channels=1)
    env.reset(seed=0)
    targets, counts = np.unique(
        [env.reset()[1]["target"] for _ in range(800)], axis=0, return_counts=True
    )
    assert len(targets) == count and counts.min() > 65
    np.testing.assert_allclose(np.linalg.norm(targets, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(targets.sum(axis=0), 0, atol=1e-6)


@pytest.mark.parametrize("name", ["RandomTarget-v0", "Grid-v0"])
def test_continuous_tasks_leave_the_cursor_where_it_was(name):
    env = make(name, channels=4)
    for seed in range(5):
        steps = run_trial(env, steer_to_target, seed)
        assert is_success(steps)
        np.testing.assert_array_equal(env.reset()[0][4:6], steps[-1][0][4:6])


def test_dwelling_on_the_wrong_cell_selects_it_after_the_lockout():
    env = make("Grid-v0", dt_s=0.05, reward="sparse")
    steps = run_trial(env, get_zero_action, seed=0)
    assert len(steps) == 4 + 9 and steps[-1][1:4] == (-1, True, False)


@given(seeds)
def test_the_arm_can_reach_every_food_position(seed):
    assert is_success(run_trial(make("ArmGrasp-v0", channels=1), steer_to_target, seed))


def test_a_grasp_misses_away_from_the_food_and_the_food_drops_away_from_the_mouth():
    env = make("ArmGrasp-v0", reward="sparse")
    run_trial(env, lambda step, *_: [0, 0, 0, 1 if step % 16 < 8 else -1], seed=0)
    assert get_record(env)["missed_grasps"] == 11

    def open_early(step, state, target):
        return steer_to_target(step, state, target) if target[:3].any() else [0, 0, 0, 1]

    steps = run_trial(env, open_early)
    assert steps[-1][1:4] == (-1, True, False)


def test_a_gripper_that_never_opens_times_out():
    env = make("ArmGrasp-v0")
    steps = run_trial(env, lambda *arguments: steer_to_target(*arguments) * [1, 1, 1, 0], seed=0)
    assert steps[-1][3] and steps[-1][4]["target"][:3].any()


@given(seeds)
def test_the_arm_keeps_its_links_and_limits(seed):
    env, rng = make("ArmGrasp-v0", channels=1, joint_speed_rad_s=2.0), np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (20, 4)) * [1, 1, 1, 0]
    states = np.array(
        [s[0][1:] for s in run_trial(env, lambda step, *_: actions[step // 20], seed)]
    )
    yaw, pitch, elbow = joints = states[:, arm.JOINTS :].T

    def compute_link(elevation):
        horizontal = np.cos(elevation)
        return (
            arm.LINK * np.c_[horizontal * np.sin(yaw), horizontal * np.cos(yaw), np.sin(elevation)]
        )

    np.testing.assert_allclose(
        arm.SHOULDER + compute_link(pitch) + compute_link(pitch + elbow), states[:, :3], atol=1e-5
    )
    assert (np.array(arm.LOWER_LIMITS) - 1e-6 <= joints.T).all()
    assert (np.array(arm.UPPER_LIMITS) + 1e-6 >= joints.T).all()
    assert np.abs(np.diff(joints)).max() <= 2.0 * 0.045 + 1e-6
