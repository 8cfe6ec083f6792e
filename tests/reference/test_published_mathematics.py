"""The components of the published decoders, each against an independent reference."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import FactorAnalysis
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.svm import LinearSVC

from bmi_gym.agents.block_svm.svm import SupportVectorMachines
from bmi_gym.agents.lms import apply_lms_steps
from bmi_gym.agents.point_process.filters import PointProcessFilter, TuningFilter
from bmi_gym.agents.pri_t.target_hmm import TargetModel
from bmi_gym.agents.rls import RLS
from bmi_gym.agents.taylor import Taylor
from bmi_gym.decoding import factors
from bmi_gym.decoding.direct import RESIDUAL_NOISE_FRACTION, rescale_readout
from bmi_gym.decoding.encoding import Moments
from bmi_gym.decoding.intention import (
    compute_feedback_gain,
    estimate_regulated_intention,
    rotate_to_intention,
)
from bmi_gym.decoding.position import KnownPosition
from bmi_gym.decoding.samples import DecayingMoments, pool_bins
from bmi_gym.decoding.smoother import Smoother
from bmi_gym.simulation.config import configure
from bmi_gym.trial import Trial
from bmi_gym.world import RESPONSE

ONE = np.ones(1, bool)
RIG = configure("Cursor2D-v0", channels=6).rig
seeds = st.integers(0, 2**32 - 1)


def draw_tuned_samples(rng, samples, channels=6):
    """Intentions, and features that are linear in them with correlated noise."""
    x = rng.normal(0.1, 0.35, (samples, 2))
    noise = rng.normal(size=(samples, channels)) + rng.normal(size=(samples, 1))
    return x.astype("f4"), (3 + x @ rng.normal(0, 2, (2, channels)) + noise).astype("f4")


def accumulate_moments(x, z):
    moments = DecayingMoments(1, x.shape[1], z.shape[1], RIG.dt, 60.0, 0.0)
    moments.add_bins(x[None], z[None], np.ones((1, len(x))))
    return moments


@given(seeds, st.integers(1, 7), st.integers(1, 20))
def test_pooling_gives_weighted_means(seed, width, bins):
    rng = np.random.default_rng(seed)
    weights, values = rng.random(bins) * (rng.random(bins) < 0.7), rng.normal(size=(bins, 3))
    shares, means = pool_bins(width, weights[None], values[None])
    for sample, start in enumerate(range(0, bins, width)):
        item, part = weights[start : start + width], values[start : start + width]
        expected = np.average(part, axis=0, weights=item) if item.any() else 0
        assert_allclose(means[0, sample], expected, atol=1e-5)
        assert shares[0, sample] == pytest.approx(item.sum() / width, abs=1e-6)


def test_smoother_is_a_first_order_low_pass():
    rng = np.random.default_rng(0)
    z, weights, offset = (
        draw_tuned_samples(rng, 50)[1],
        rng.normal(size=(2, 6)),
        np.array([0.3, -0.1]),
    )
    smoother = Smoother(1, 2, (6,), 0.25)
    smoother.set_readout(weights[None], z.mean(axis=0), offset, ONE)
    drive = (z - z.mean(axis=0)) @ weights.T + offset
    expected = scipy.signal.lfilter([0.25], [1, -0.75], drive, axis=0)
    assert_allclose(smoother.decode_bins(z[None], ONE)[0], expected, atol=1e-5)


def test_rls_is_ridge_regression_with_decaying_sample_weights():
    x, z = draw_tuned_samples(np.random.default_rng(1), 400)
    agent = RLS(ridge=3.0, half_life_s=100 * RIG.dt)
    agent.reset(RIG, [np.random.default_rng(0)])
    for part in np.split(np.arange(400), 4):
        agent.moments.add_trial(x[None, part], z[None, part], np.ones((1, 100)), np.array([100]))
    weights = np.repeat([0.125, 0.25, 0.5, 1], 100)
    sd = np.sqrt(np.diag(np.cov(z.T, aweights=weights, bias=True)))
    expected = Ridge(alpha=3.0 * 6).fit(z / sd, x, sample_weight=weights).coef_ / sd
    assert_allclose(
        agent._solve_weights(agent.moments.compute_covariance(ONE), ONE)[0], expected, atol=1e-3
    )


def test_rls_matches_the_textbook_recursion():
    x, z = draw_tuned_samples(np.random.default_rng(2), 200)
    agent = RLS(ridge=1e-6, half_life_s=50 * RIG.dt)
    agent.reset(RIG, [np.random.default_rng(0)])
    forgetting, inverse, taps = 0.5 ** (1 / 50), 1e6 * np.eye(7), np.zeros((2, 7))
    for target, counts in zip(x, z, strict=True):
        agent.moments.add_trial(target[None, None], counts[None, None], np.ones((1, 1)), np.ones(1))
        inputs = np.append(counts, 1.0)
        gain = inverse @ inputs / (forgetting + inputs @ inverse @ inputs)
        taps += np.outer(target - taps @ inputs, gain)
        inverse = (inverse - np.outer(gain, inputs @ inverse)) / forgetting
    assert_allclose(
        agent._solve_weights(agent.moments.compute_covariance(ONE), ONE)[0], taps[:, :6], atol=1e-3
    )


def test_an_lms_step_removes_its_fraction_of_the_error():
    rng = np.random.default_rng(3)
    x, z, taps = (
        rng.normal(size=shape).astype("f4") for shape in [(1, 1, 2), (1, 1, 6), (1, 2, 6)]
    )
    before, power = x[0, 0] - taps[0] @ z[0, 0], np.sum(z**2)
    apply_lms_steps(x, z, np.full((1, 1), 0.7, "f4"), taps)
    assert_allclose(x[0, 0] - taps[0] @ z[0, 0], before * (1 - 0.7 * power / (6 + power)), 1e-4)


def test_lms_converges_to_least_squares():
    x, z = (v - v.mean(axis=0) for v in draw_tuned_samples(np.random.default_rng(4), 60_000))
    z /= z.std(axis=0)
    taps = np.zeros((1, 2, 6), "f4")
    apply_lms_steps(x[None], z[None], np.full((1, len(x)), 0.005, "f4"), taps)
    assert_allclose(taps[0], np.linalg.lstsq(z, x)[0].T, atol=0.02)


def test_taylor_starts_as_a_population_vector_and_ends_at_least_squares():
    x, z = draw_tuned_samples(np.random.default_rng(5), 2000)
    agent = Taylor(revisions=1, kept=1.0)
    agent.reset(RIG, [np.random.default_rng(0)])
    agent.filter.initial.baseline[:] = z.mean(axis=0)
    split = agent._compute_features(z[None])[0]
    assert_allclose(split[:, :6] + split[:, 6:], z - z.mean(axis=0), atol=1e-5)
    assert split[:, :6].min() == 0 == split[:, 6:].max()

    spread = accumulate_moments(x, split).compute_covariance(ONE)
    alone = np.array([np.polyfit(rate, x[:, 0], 1)[0] for rate in split.T])
    first = agent._solve_weights(spread, ONE)[0, 0]
    assert_allclose(first / np.linalg.norm(first), alone / np.linalg.norm(alone), atol=5e-3)
    agent.revisions = 500
    assert_allclose(
        agent._solve_weights(spread, ONE)[0], Ridge(1e-6).fit(split, x).coef_, atol=3e-3
    )


@given(seeds)
def test_equalising_undoes_any_mixing_of_the_outputs(seed):
    rng = np.random.default_rng(seed)
    x, z = draw_tuned_samples(rng, 4000)
    weights = Ridge().fit(z, x).coef_
    mixing = 50 * scipy.stats.ortho_group.rvs(2, random_state=rng) * [1, 0.5]
    readout, offset = rescale_readout(
        (mixing @ weights)[None], accumulate_moments(x, z).compute_covariance(ONE), 0.5
    )

    outputs, design = z @ weights.T, np.column_stack([np.ones(len(x)), x])
    fit = np.linalg.lstsq(design, outputs)[0]
    slopes, noise, prior = (
        fit[1:],
        np.cov((outputs - design @ fit).T),
        0.5**2 / 2 / RESIDUAL_NOISE_FRACTION,
    )
    gain = prior * slopes @ np.linalg.inv(prior * slopes.T @ slopes + noise)
    decoded = (z - z.mean(axis=0)) @ readout[0].T + offset[0]
    assert np.std(decoded - (outputs - fit[0]) @ gain.T) < 0.03 * decoded.std()


def test_machines_match_liblinear_on_the_latest_block():
    x, z = draw_tuned_samples(np.random.default_rng(6), 500)
    machines, mean, sd = SupportVectorMachines(1, 2, 6, 300), z.mean(axis=0), z.std(axis=0)
    for part in (np.s_[:320], np.s_[320:450], np.s_[450:]):
        machines.add_samples(z[None, part], x[None, part])
        weights = machines.train_machines(ONE, mean[None], sd[None], 0.5, 200)[0]
    for axis, labels in enumerate(x[200:].T):
        reference = LinearSVC(C=0.5, tol=1e-8, dual=False)
        reference.fit((z[200:] - mean) / sd, labels > 0, sample_weight=np.abs(labels))
        assert_allclose(weights[axis] * sd, reference.coef_[0], atol=2e-3)


def test_point_process_filter_follows_its_equations():
    rng = np.random.default_rng(7)
    decoder = PointProcessFilter(1, 3, 10, 0.9, 0.1)
    decoder.log_rest[:], decoder.weights[:] = rng.normal(size=10), rng.normal(size=(3, 10))
    counts, phi = rng.poisson(1.0, (30, 10)).astype("f4"), decoder.weights[0]
    x, covariance = np.zeros(3), 0.1 * np.eye(3)
    for spikes, estimate in zip(counts, decoder.decode_bins(counts[None], ONE)[0], strict=True):
        p = np.exp(decoder.log_rest[0] + 0.9 * x @ phi)
        predicted = 0.81 * covariance + 0.019 * np.eye(3)
        covariance = np.linalg.inv(np.linalg.inv(predicted) + phi * p @ phi.T)
        x = 0.9 * x + covariance @ phi @ (spikes - p)
        assert_allclose(estimate, x, atol=1e-4)


def test_tuning_filter_follows_its_equations_and_reaches_the_poisson_regression():
    rng = np.random.default_rng(8)
    x = rng.normal(0, 0.35, (5000, 2)).astype("f4")
    counts = rng.poisson(np.exp(0.5 + x @ [[0.8], [-0.4]])).astype("f4")

    def learn_tuning(wander):
        tuning = TuningFilter(1, 1, np.full(3, 0.1), np.full(3, wander))
        tuning.restart_channels(np.ones((1, 1), bool), np.full((1, 1), 2.0))
        tuning.update_tuning(x[None], counts[None], np.ones((1, len(x)), "f4"))
        return tuning.phi[0, :, 0]

    reference = PoissonRegressor(alpha=0).fit(x, counts[:, 0])
    assert_allclose(learn_tuning(0.0), [reference.intercept_, *reference.coef_], atol=0.02)
    phi, covariance = np.array([np.log(2), 0, 0]), 0.1 * np.eye(3)
    for s, count in zip(np.column_stack([np.ones(len(x)), x]), counts[:, 0], strict=True):
        p, prior = np.exp(phi @ s), np.linalg.inv(covariance + 1e-4 * np.eye(3))
        covariance = np.linalg.inv(prior + p * np.outer(s, s))
        phi += covariance @ s * (count - p)
    assert_allclose(learn_tuning(1e-4), phi, atol=1e-3)


@given(st.floats(0.004, 0.1), st.floats(0.02, 2.0))
def test_feedback_gain_solves_the_riccati_equation(dt, horizon_s):
    cost = scipy.linalg.solve_discrete_are([[1.0]], [[dt]], [[1.0]], [[horizon_s**2]])[0, 0]
    assert compute_feedback_gain(dt, horizon_s) == pytest.approx(
        dt * cost / (horizon_s**2 + dt**2 * cost)
    )


def test_the_regulated_intention_slows_near_the_target():
    positions = np.array([[[0.0, 0.0], [0.54, 0.72], [0.6, 0.8]]], "f4")
    unused_fields = dict.fromkeys(["counts", "actions", "selected", "rewards", "success"])
    targets, phases = np.tile(positions[:, 2:], (1, 3, 1)), np.full((1, 3), RESPONSE, "i1")
    trial = Trial(
        "target",
        states=positions,
        targets=targets,
        phases=phases,
        bins=np.array([3]),
        **unused_fields,
    )
    intended, _ = estimate_regulated_intention(trial, replace(RIG, max_speed=2.0), 0.0, 0.3)
    speeds = [RIG.typical_action, 0.1 * compute_feedback_gain(RIG.dt, 0.3) / 2, 0]
    assert_allclose(intended[0], np.outer(speeds, [0.6, 0.8]), atol=1e-6)


def test_rotation_preserves_the_speeds_of_hand_and_aperture():
    intended = np.array([[0, 0, 2, -1], [0, 0, 0, 0.0]])
    actions = np.array([[0.3, 0.4, 0, 0.2], [1, 1, 1, 1]])
    assert_allclose(rotate_to_intention(intended, actions, 3), [[0, 0, 0.5, -0.2], [0, 0, 0, 0]])


def test_known_position_subtracts_the_activity_that_position_explains():
    rng = np.random.default_rng(9)
    (velocity, counts), states = draw_tuned_samples(rng, 20_000), rng.normal(size=(1, 20_000, 4))
    mixed = counts + states[..., :2] @ rng.normal(size=(2, 6))
    position, moments = KnownPosition(1, 2, 6), Moments(1, 4, 6)
    moments.add_bins(position.build_regressors(velocity[None], states), mixed, np.ones((1, 20_000)))
    encoding = position.split_encoding(moments.fit_encoding(), ONE)
    assert_allclose(position.subtract_activity(mixed, states)[0], counts, atol=0.15)
    assert_allclose(encoding.tuning[0], Ridge(1e-6).fit(velocity, counts).coef_.T, atol=0.01)


@pytest.mark.parametrize(("axes", "steps"), [(2, 5), (3, 3)])
@pytest.mark.parametrize("clicked", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_target_model_matches_a_sum_over_every_path(axes, steps, clicked, seed):
    rng = np.random.default_rng(seed)
    model = TargetModel(((-1.5,) * axes, (1.5,) * axes), 3, 0.6, 4.0, 0.5, 0.3)
    positions, velocities = rng.uniform(-1, 1, (2, steps, axes)).astype("f4")
    click = positions[-1] if clicked else np.full(axes, np.nan, "f4")
    targets, confidence = model.infer_targets(
        positions[None], velocities[None], np.array([steps]), click[None], 0.7
    )

    cells = np.array(list(itertools.product([-1.0, 0.0, 1.0], repeat=axes)))
    density = np.zeros((steps, len(cells)))
    for t, cell in np.ndindex(density.shape):
        line, heading = cells[cell] - positions[t], velocities[t].astype(float)
        away = np.linalg.norm(line)
        spread = scipy.stats.vonmises_fisher(line / away, 4 / (1 + np.exp((0.5 - away) / 0.3)))
        density[t, cell] = spread.pdf(heading / np.linalg.norm(heading))
    if clicked:
        density[-1] *= scipy.stats.multivariate_normal(click, 0.7**2).pdf(cells)
    paths = np.array(list(itertools.product(range(len(cells)), repeat=steps)))
    moves = np.where(np.diff(paths) == 0, 0.6, 0.4 / (len(cells) - 1))
    probabilities = density[np.arange(steps), paths].prod(axis=1) * moves.prod(axis=1)
    assert_array_equal(targets[0], cells[paths[probabilities.argmax()]])
    largest = [
        np.bincount(visited, probabilities).max() / probabilities.sum() for visited in paths.T
    ]
    assert_allclose(confidence[0], largest, rtol=0.01)


def test_factor_analysis_matches_scikit_learn():
    rng = np.random.default_rng(10)
    counts = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 15))
    counts += rng.normal(size=(3000, 15)) * rng.uniform(0.7, 1.5, 15)
    covariance = np.cov(counts.T, bias=True)[None]
    fit = factors.refine_factors(covariance, *factors.initialize_factors(covariance, 3), 0.0, 500)
    loadings, private = fit[0][0], fit[1][0]
    reference = FactorAnalysis(3, tol=1e-8, svd_method="lapack").fit(counts)
    assert_allclose(loadings @ loadings.T + np.diag(private), reference.get_covariance(), atol=1e-3)
    decoded = (counts - counts.mean(axis=0)) @ factors.compute_projection(*fit)[0][0].T
    expected = reference.transform(counts) @ reference.components_
    assert_allclose(decoded @ loadings.T, expected, atol=5e-3)


@given(seeds)
def test_alignment_is_greedy_procrustes_and_recovers_the_rotation(seed):
    rng = np.random.default_rng(seed)
    reference = rng.normal(size=(40, 4))
    changed = reference + rng.normal(0, 0.02, reference.shape)
    changed[:5], changed[5:10] = rng.normal(size=(5, 4)), 0
    loadings = changed @ scipy.stats.ortho_group.rvs(4, random_state=rng)
    aligned = factors.align_loadings(reference[None], loadings[None], 0.8, 0.01)[0]

    stable = [*range(5), *range(10, 40)]
    while True:
        turned = (
            loadings @ scipy.linalg.orthogonal_procrustes(loadings[stable], reference[stable])[0]
        )
        if len(stable) == 28:
            break
        stable.pop(np.linalg.norm(turned - reference, axis=1)[stable].argmax())
    assert_allclose(aligned, turned, atol=1e-9)
    assert_allclose(aligned, changed, atol=0.1)


def test_a_dead_channel_is_reset_to_the_state_of_a_silent_one():
    x, z = draw_tuned_samples(np.random.default_rng(11), 100)
    z[:, 0] = 0.1
    moments, latest = accumulate_moments(x, z), np.ones((1, 30, 6), "f4")
    latest[..., [0, 4]] = 0
    assert_array_equal(np.flatnonzero(moments.remove_dead_channels(latest, np.array([30]))), [4])
    z[:, 4] = 0
    assert_allclose(moments.sums, accumulate_moments(x, z).sums, rtol=1e-6)
