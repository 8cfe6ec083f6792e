"""Intervals and tests over subjects, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from bmi_gym.chance.statistics import (
    apply_holm_correction,
    compute_mean_interval,
    compute_p_values,
    compute_paired_p_value,
    compute_pooled_p_value,
)


def test_ties_count_against_significance():
    assert compute_p_values(np.array(1.0), np.array([1.0] + [0.0] * 18)) == 0.1
    assert compute_p_values(np.array(1.0), np.zeros(19)) == 0.05


@given(st.integers(0, 10**6), st.integers(2, 10))
def test_paired_statistics_equal_scipys(seed, subject_count):
    differences = np.random.default_rng(seed).normal(0.5, 1, subject_count)
    expected = stats.permutation_test((differences,), np.mean, permutation_type="samples")
    assert compute_paired_p_value(differences) == pytest.approx(expected.pvalue)
    interval = stats.ttest_1samp(differences, 0).confidence_interval()
    assert_allclose(compute_mean_interval(differences)[1:], interval)


def test_holm_correction_steps_down_and_skips_missing_tests():
    corrected = apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03, 0.5]))
    assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.5])


def test_the_pooled_p_value_is_uniform_under_the_null_hypothesis():
    studies = np.random.default_rng(0).exponential(size=(300, 6, 20))
    p_values = [compute_pooled_p_value(study[:, 0], study[:, 1:]) for study in studies]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
