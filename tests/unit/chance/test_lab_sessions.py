"""The chance tests of a recorded closed-loop session."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.stats import binom
from support.synthetic_sessions import (
    TARGETS,
    make_cue_session,
    make_cursor_recording,
    make_reach_session,
)

import bmi_gym
from bmi_gym import InputError, load_recording, session_chance
from bmi_gym.cli import main
from bmi_gym.recordings.public import PUBLIC_SETS

RANDOM_TARGETS = 80 * TARGETS[np.random.default_rng(0).integers(8, size=60)]


def make_straight_reaches(targets, ends=None, reaction_s=0.2, noise=1.0, success=True):
    """Trials of 2.5 s, in which the cursor moves from the origin to `ends` in 0.8 s."""
    ends = targets if ends is None else ends
    ramp = np.clip((0.05 * np.arange(50) - reaction_s) / 0.8, 0, 1)[:, None]
    steps = np.random.default_rng(0).normal(0, noise, (len(ends), 50, ends.shape[1]))
    positions = np.concatenate(ramp * ends[:, None] + steps.cumsum(axis=1))
    starts = 50 * np.arange(len(targets))
    trials = pd.DataFrame({"start": starts, "stop": starts + 50, "success": success})
    return make_cursor_recording(positions, targets.repeat(50, axis=0), trials)


def count_significant(sessions, **arguments):
    return sum(session_chance(session, draws=19, **arguments).significant for session in sessions)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent"), [("Cursor2D-v0", "rml"), ("Tone-v0", "gage")])
def test_simulated_control_is_significant_unless_the_subject_ignores_the_task(env, agent):
    def count_sessions(count, **settings):
        settings |= {"subjects": range(count), "trials": 60, "null_draws": 0, "record": True}
        result = bmi_gym.compare(env, agent, experience="trained", **settings)
        radius = result.run["config"]["task"]["target_radius"] if env == "Tone-v0" else None
        return count_significant((result.recording(agent, s) for s in range(count)), radius=radius)

    assert count_sessions(6) >= 5
    assert count_sessions(30, scenario="ignores-task", channels=8) <= binom.ppf(0.99, 30, 0.05)


@pytest.mark.parametrize(
    ("order", "carry_over"),
    [("runs", 1), ("shuffled blocks", -1), ("out and back", -1), ("repeat after miss", 1)],
)
def test_target_order_with_drift_is_not_significant_without_control(order, carry_over):
    null = (make_reach_session(seed, "random walk", order, 0, carry_over) for seed in range(30))
    assert count_significant(null) <= binom.ppf(0.99, 30, 0.05)
    assert count_significant(make_reach_session(seed, "none", order, 2) for seed in range(3)) == 3


@pytest.mark.parametrize("cycle", [range(8), [0, 4], [3, 0, 6, 1, 7, 5, 2, 4]])
def test_a_fixed_cycle_of_targets_is_refused(cycle):
    targets = 80 * TARGETS[np.resize(cycle, 160)]
    with pytest.raises(InputError, match="fixed cycle"):
        session_chance(make_straight_reaches(targets, np.roll(targets, 1, axis=0), success=False))


@pytest.mark.parametrize("aborted_count", [1, 20])
def test_aborted_trials_do_not_shorten_the_window(aborted_count):
    session = make_straight_reaches(RANDOM_TARGETS)
    aborted = session.trials.index < aborted_count
    session.trials.loc[aborted, "stop"] = session.trials.start + 2
    session.trials.loc[aborted, "success"] = False
    result = session_chance(session)
    assert result.p_value == 0.001
    assert result.trials.score.isna().tolist() == aborted.tolist()


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("reaction_s", [0.6, 1.1])
def test_a_late_start_is_scored(reaction_s, noise):
    session = make_straight_reaches(RANDOM_TARGETS, reaction_s=reaction_s, noise=noise)
    result = session_chance(session)
    assert (result.p_value, result.observed) == pytest.approx((0.001, 1), rel=0.05)
    assert abs(result.draws.mean()) < 0.25


def test_a_window_without_movement_is_refused():
    session = make_straight_reaches(RANDOM_TARGETS, reaction_s=0.6, noise=0)
    with pytest.raises(InputError, match=r"does not move in the first 0\.5 s"):
        session_chance(session, window_s=0.5)
    assert session_chance(session, window_s=1.05).observed == pytest.approx(0.5, rel=0.03)


def test_jitter_does_not_split_a_target():
    session, rng = make_cue_session(0, effect=0.9), np.random.default_rng(0)
    session.signals["targets"] += rng.normal(0, 0.01, (len(session), 1))
    result = session_chance(session, draws=99)
    assert (result.method, result.trials.target.nunique()) == ("redrawn-times", 1)
    assert result.significant
    jittered = make_straight_reaches(RANDOM_TARGETS + rng.normal(0, 0.05, (60, 2)))
    assert session_chance(jittered, draws=19).trials.target.nunique() == 8


@pytest.mark.parametrize("delay_s", [(1, 5), (4, 4)])
def test_frequent_cues_while_the_trace_drifts_on_target_are_not_significant(delay_s):
    null = (make_cue_session(seed, "fault", delay_s) for seed in range(30))
    assert count_significant(null) <= binom.ppf(0.99, 30, 0.05)


def test_a_fixed_delay_before_the_cue_retains_power():
    assert count_significant(make_cue_session(s, "none", (4, 4), 0.9) for s in range(3)) == 3


def test_the_learning_trial_is_where_the_hits_begin():
    rng = np.random.default_rng(0)
    targets = rng.choice([-80.0, 80.0], (600, 1))
    ends = np.where(np.arange(600)[:, None] < 50, rng.permutation(targets), targets)
    session = make_straight_reaches(targets, ends, noise=0, success=(ends == targets)[:, 0])
    result = session_chance(session, draws=19)
    assert 40 <= result.learning_trial <= 60
    assert result.observed == pytest.approx(np.mean(ends / targets), rel=0.02)
    assert session_chance(make_straight_reaches(targets), draws=19).learning_trial <= 5


def test_outcomes_are_computed_from_the_trace_without_a_success_column():
    expected = np.arange(60) % 3 > 0
    session = make_straight_reaches(RANDOM_TARGETS, RANDOM_TARGETS * expected[:, None], noise=0)
    session = replace(session, trials=session.trials.drop(columns="success"))

    def compute_outcomes(**arguments):
        return session_chance(session, draws=19, **arguments).trials.success.tolist()

    assert compute_outcomes(radius=5) == compute_outcomes(radius=5, hold_s=1.5) == list(expected)
    assert not any(compute_outcomes(radius=5, hold_s=1.6) + compute_outcomes(radius=5, limit_s=0.9))
    with pytest.raises(InputError, match="no success column"):
        compute_outcomes()
    session = make_cue_session(0, effect=0.5)
    result = session_chance(replace(session, trials=session.trials.drop(columns="success")))
    assert result.trials.success.tolist() == session.trials.success.tolist()


@pytest.mark.parametrize(
    ("target_count", "arguments", "message"),
    [
        (1, {"radius": 5, "hold_s": 0.1}, "time between trials"),
        (1, {}, "give its radius"),
        (1, {"window_s": 0.5}, "window_s=0.5 has no effect"),
        (1, {"radius": 5, "hold_s": 9}, "hold_s=9 exceeds"),
        (1, {"radius": 5, "hold_s": 1, "limit_s": 0.5}, "limit_s=0.5 must be"),
        (8, {"radius": 5}, "radius=5 has no effect"),
        (8, {"hold_s": 1}, "hold_s=1 has no effect"),
        (8, {"limit_s": 1}, "limit_s=1 has no effect"),
        (8, {"window_s": 3}, "to 2.5 s"),
        (8, {"window_s": 0.01}, "two bins"),
        (8, {"chance_rate": 0}, "chance_rate=0"),
    ],
)
def test_invalid_or_ineffective_arguments_are_refused(target_count, arguments, message):
    targets = RANDOM_TARGETS if target_count > 1 else np.full((20, 2), 80.0)
    with pytest.raises(InputError, match=message):
        session_chance(make_straight_reaches(targets), **arguments)


@pytest.mark.parametrize(("option", "hits"), [("--success=result=R", 29), ("--radius=5", 30)])
def test_the_command_reads_a_trace_and_a_trial_table(tmp_path, option, hits):
    targets = np.random.default_rng(0).choice([-80.0, 80.0], (30, 1))
    positions = make_straight_reaches(targets, noise=0).signals["states"][:, 0]
    trace = pd.DataFrame({"Time": 7 + 0.05 * np.arange(1500), "x": positions})
    trace.to_csv(tmp_path / "trace.csv", index=False)
    table = {"begin": 7 + 2.5 * np.arange(30), "goal": targets[:, 0]}
    table |= {"result": ["F"] + ["R"] * 29} if hits == 29 else {}
    pd.DataFrame(table).to_csv(tmp_path / "trials.csv", index=False, sep=";", decimal=",")
    files = [str(tmp_path / name) for name in ("trace.csv", "trials.csv")]
    options = ["--position=x", "--target=goal", "--trial-start=begin", option]
    with pytest.raises(SystemExit) as stop:
        main(["chance", *files, *options, "--out", str(tmp_path / "out")])
    assert stop.value.code == 0
    summary = pd.read_csv(tmp_path / "out/chance.csv").iloc[0]
    assert (summary.p_value, summary.observed) == pytest.approx((0.001, 1))
    assert pd.read_csv(tmp_path / "out/trials.csv").success.sum() == hits


def test_a_real_baseline_block_is_significant(data):
    source = PUBLIC_SETS["degenhart2020"].source | {"trials": "161-320"}
    recording = load_recording(next(data.glob("degenhart2020/*.mat")), "cursor", **source)
    result = session_chance(recording)
    assert (result.p_value, len(result.trials)) == (0.001, 160)


def test_real_trials_without_outcomes_are_significant(data):
    stored = scipy.io.loadmat(next(data.glob("golub2015/*.mat")), simplify_cells=True)["data"]
    lengths = np.array([path.shape[1] for path in stored["cursor_position"]])
    session = make_cursor_recording(
        np.hstack(stored["cursor_position"]).T,
        np.stack(stored["target_position"]).repeat(lengths, axis=0),
        pd.DataFrame({"start": lengths.cumsum() - lengths, "stop": lengths.cumsum()}),
    )
    result = session_chance(session, radius=stored["cursor_radius"] + stored["target_radius"])
    assert (result.p_value, result.trials.success.sum()) == (0.001, 165)
