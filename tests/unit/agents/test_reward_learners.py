"""The decoders that learn from reward alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from support import TRIAL_IDS, compare, compute_late_success

import bmi_gym
from bmi_gym.decoding.reinforcement import Experience
from bmi_gym.simulation.config import configure

NAMES = ("q-lambda", "hebbian", "agrel")
BINS = 12


def create_small_agent(name, seed, **settings):
    """An agent for one session, its two layers, and the inputs and feedback of a trial."""
    agent, rng = bmi_gym.make_agent(name, hidden_units=4, **settings), np.random.default_rng(seed)
    agent.reset(configure("ToneTwoTarget-v0", channels=5).rig, [rng])
    inputs, feedback = rng.normal(0, 0.5, (BINS, 6)), rng.choice([-1.0, 1.0], BINS)
    return (
        agent,
        agent.hidden_weights[0].astype(float),
        agent.output_weights[0].astype(float),
        inputs,
        feedback,
    )


def assert_learns(agent, inputs, chosen, feedback, first, second):
    arrays = inputs.astype("f4"), np.array(chosen), feedback.astype("f4"), np.array(BINS)
    agent.update_weights(Experience(*(array[None] for array in arrays)))
    np.testing.assert_allclose(agent.hidden_weights[0], first, atol=1e-4)
    np.testing.assert_allclose(agent.output_weights[0], second, atol=1e-4)


def compute_gradient(function, weights):
    steps = 1e-6 * np.eye(len(weights))
    return np.array([function(weights + step) - function(weights - step) for step in steps]) / 2e-6


@given(st.integers(0, 999))
def test_q_lambda_matches_watkins_with_numerical_gradients(seed):
    agent, first, second, inputs, rewards = create_small_agent("q-lambda", seed, learning_rate=0.1)

    def split_layers(w):
        return w[: first.size].reshape(first.shape), w[first.size :].reshape(second.shape)

    def compute_q_values(w, x):
        return split_layers(w)[1] @ np.r_[np.tanh(split_layers(w)[0] @ x), 1]

    w, trace, chosen = np.r_[first.ravel(), second.ravel()], 0, []
    for t, x in enumerate(inputs):
        chosen.append(move := (compute_q_values(w, x).argmax() + (t % 4 == 3)) % 3)
        future = compute_q_values(w, inputs[t + 1]).max() if t + 1 < BINS else 0
        trace = agent.discount * agent.trace_decay * trace * (t % 4 != 3)
        trace = trace + compute_gradient(lambda v, x=x, move=move: compute_q_values(v, x)[move], w)
        w = w + 0.1 * (rewards[t] + agent.discount * future - compute_q_values(w, x)[move]) * trace
    assert_learns(agent, inputs, chosen, rewards, *split_layers(w))


@given(st.integers(0, 999))
def test_hebbian_matches_the_rule_in_matrix_form(seed):
    agent, first, second, inputs, feedback = create_small_agent("hebbian", seed, learning_rate=0.05)
    chosen = []
    for t, (x, f) in enumerate(zip(inputs, feedback, strict=True)):
        h = np.tanh(first @ x)
        o = np.tanh(second @ (signs := np.r_[np.sign(h), 1]))
        chosen.append((o.argmax() + (t % 4 == 3)) % 3)
        for weights, a, p in () if t % 4 == 3 else ((first, x, h), (second, signs / 5, o)):
            weights += 0.05 * np.outer(f * (np.sign(p) - p) + (1 - f) * (1 - np.sign(p) - p), a)
    assert_learns(agent, inputs, chosen, feedback, first, second)


@given(st.integers(0, 999))
def test_agrel_matches_the_rule_in_matrix_form(seed):
    agent, first, second, inputs, feedback = create_small_agent(
        "agrel", seed, learning_rate=0.05, start_scale=1
    )
    chosen = np.arange(BINS) % 3
    drawn_with = [softmax(second @ np.r_[expit(first @ x), 1]) for x in inputs]
    for x, a, f, then in zip(inputs, chosen, feedback, drawn_with, strict=True):
        h = expit(first @ x)
        probabilities = softmax(second @ np.r_[h, 1])
        p = probabilities[a]
        delta = 1 - p
        g = (min(delta / (1 - delta), 10) if f > 0 else -1) * min(p / then[a], 1)
        first += 0.05 * g * np.outer(h * (1 - h) * (second[a] - probabilities @ second)[:-1], x)
        second[a] += 0.05 * g * np.r_[h, 1]
    assert_learns(agent, inputs, chosen, feedback, first, second)


@pytest.mark.parametrize(
    ("env", "settings"),
    [("Cursor2D-v0", {"targets": 2}), ("ToneTwoTarget-v0", {"experience": "trained"})],
)
@pytest.mark.slow
def test_each_learns_two_targets_unless_its_feedback_is_noise(env, settings):
    controls = [f"{name}:feedback_accuracy=0.5" for name in NAMES]
    result = compare(env, [*NAMES, *controls], subjects=range(8), trials=60, **settings)
    assert set(result.agents.uses) == {"reward"}
    for name, control in zip(NAMES, controls, strict=True):
        assert (
            compute_late_success(result, name, 30)
            > compute_late_success(result, control, 30) + 0.15
        )


def test_each_is_above_its_own_chance_level():
    result = compare("Cursor2D-v0", NAMES, trials=40, null_draws=19, targets=2, channels=48)
    assert result.agents.above_chance.all()


@pytest.mark.parametrize("name", NAMES)
def test_a_subject_gets_the_same_session_in_any_batch(name):
    alone, among = (
        compare("Cursor2D-v0", name, subjects=subjects, trials=8).trials.query("subject == 2")
        for subjects in (2, range(4))
    )
    np.testing.assert_allclose(alone.score, among.score, atol=1e-6)


@pytest.mark.parametrize("env", TRIAL_IDS)
def test_reward_learners_run_on_every_plant_with_sparse_rewards_and_silent_channels(env):
    options = {"reward": "sparse", "scenario": "unit-loss", "fault_trial": 0, "channels": 8}
    assert np.isfinite(compare(env, NAMES, subjects=0, trials=3, **options).trials.score).all()
