"""The state-space learning curve."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from bmi_gym.chance.learning_curve import JUMP_PROBABILITY, fit_learning_curve


def test_quantiles_equal_those_of_importance_sampling():
    outcomes, rng = np.array([0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 0, 1]), np.random.default_rng(0)
    curve, state, states = fit_learning_curve(outcomes, 0.3), np.full(100_000, logit(0.3)), []
    for _ in outcomes:
        state = state + rng.normal(0, np.sqrt(curve.step_variance), len(state))
        jumped = rng.random(len(state)) < JUMP_PROBABILITY
        states.append(state := np.where(jumped, rng.uniform(-7, 7, len(state)), state))
    probabilities = expit(states).T
    weights = np.where(outcomes, probabilities, 1 - probabilities).prod(axis=1)
    expected = np.quantile(
        probabilities, [0.05, 0.5, 0.95], axis=0, weights=weights, method="inverted_cdf"
    )
    assert_allclose([curve.low, curve.probability, curve.high], expected, atol=0.015)


def test_the_learning_trial_is_near_the_change_point():
    outcomes = np.random.default_rng(0).random(400) < np.repeat([0.5, 0.9], 200)
    assert 170 < fit_learning_curve(outcomes, chance=0.5).learning_trial < 230
    assert fit_learning_curve(np.arange(400) % 2, chance=0.5).learning_trial is None


def test_the_curve_stays_high_to_the_end_of_a_run_of_hits():
    outcomes = np.r_[np.ones(135), np.random.default_rng(0).random(130) < 0.18]
    curve = fit_learning_curve(outcomes, chance=0.125)
    assert curve.probability[5:135].min() > 0.8
    assert curve.probability[145:].max() < 0.3
