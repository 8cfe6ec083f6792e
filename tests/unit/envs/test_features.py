"""The feature filter against pandas and SciPy, and its wrappers against each other."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from support import make

import bmi_gym
from bmi_gym.decoding.features import FeatureFilter, Features
from bmi_gym.simulation.config import configure

RIG = configure("Cursor2D-v0", channels=3).rig
FEATURES = {"smoothing_s": (0.0, 0.2), "lags": 2}
SMALL_SETTINGS = {"channels": 6, "time_limit_s": 0.4}


def apply_filter(features, counts):
    feature_filter = FeatureFilter(features, RIG, 1)
    return np.vstack(
        [feature_filter.compute_features(row[None], np.ones(1, bool)) for row in counts]
    )


@given(st.integers(0, 999), st.floats(0.01, 0.5), st.integers(0, 3), st.booleans())
def test_features_follow_their_equations(seed, smoothing_s, lags, normalise):
    counts = np.random.default_rng(seed).poisson([0, 2, 9], (40, 3)).astype(float)
    z, new = counts, 1 - np.exp(-RIG.dt / smoothing_s)
    if normalise:
        expanding = pd.DataFrame(counts).expanding()
        z = ((counts - expanding.mean()) / np.sqrt(expanding.var(ddof=0) + RIG.dt)).to_numpy()
    smooth = lfilter([new], [1, new - 1], z, axis=0) * (np.sqrt(2 / new - 1) if normalise else 1)
    lagged = [pd.DataFrame(z).shift(lag + 1, fill_value=0) for lag in range(lags)]
    features = Features((smoothing_s, 0.0), lags, normalise)
    np.testing.assert_allclose(
        apply_filter(features, counts), np.hstack([smooth, z, *lagged]), atol=1e-4
    )


def test_normalising_follows_a_change_of_rate():
    rng = np.random.default_rng(0)
    counts = np.vstack([rng.poisson(rate, (2000, 3)) for rate in (1, 8)])
    late = apply_filter(Features(0.1, memory_s=10), counts)[-1000:]
    assert abs(late.mean()) < 0.1 and late.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_wrapper_equals_wrapping_each_environment(mode):
    native = gymnasium.make_vec(
        "bmi_gym/Grid-v0", 4, autoreset_mode=mode, dwell_s=0.1, **SMALL_SETTINGS
    )
    native = bmi_gym.with_features(native, **FEATURES)
    separate = gymnasium.vector.SyncVectorEnv(
        [lambda: bmi_gym.with_features(make("Grid-v0", dwell_s=0.1, **SMALL_SETTINGS), **FEATURES)]
        * 4,
        autoreset_mode=mode,
    )
    rng, endings = np.random.default_rng(0), set()
    for seed in (3, [None, 1, None, 2]):
        assert data_equivalence(native.reset(seed=seed), separate.reset(seed=seed), exact=True)
        for _ in range(40):
            actions = rng.uniform(-1, 1, (4, 2)).astype(np.float32)
            step = native.step(actions)
            assert data_equivalence(step, separate.step(actions), exact=True)
            assert step[0] in native.observation_space
            endings.add(int((ended := step[2] | step[3]).sum()))
            if mode == AutoresetMode.DISABLED and ended.any():
                resets = [envs.reset(options={"reset_mask": ended}) for envs in (native, separate)]
                assert data_equivalence(*resets, exact=True)
    assert endings & {1, 2, 3}


def test_a_seed_clears_the_features_and_the_spec_keeps_them():
    env = bmi_gym.with_features(make("Cursor2D-v0", **SMALL_SETTINGS), **FEATURES)
    restored = gymnasium.make(gymnasium.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    env.reset(seed=1), env.step(np.ones(2))
    env.reset(seed=0), restored.reset(seed=0)
    assert data_equivalence(env.step(np.ones(2)), restored.step(np.ones(2)), exact=True)
    assert env.observation_space.shape == (4 * 6 + 4,)


@pytest.mark.parametrize(
    ("env", "features", "message"),
    [
        (lambda: make("AdaptTone-v0"), {}, "spike counts"),
        (lambda: gymnasium.make("CartPole-v1"), {}, "spike counts"),
        (lambda: "Tone-v0", {}, "Gymnasium environment"),
        (lambda: make("Tone-v0"), {"lag": 1}, "Did you mean 'lags'"),
        (lambda: make("Tone-v0"), {"smoothing_s": -1}, "smoothing_s"),
    ],
)
def test_an_invalid_environment_or_setting_is_refused(env, features, message):
    with pytest.raises(bmi_gym.InputError, match=message):
        bmi_gym.with_features(env(), **features)
