"""Bins pooled into longer samples, and the exponentially weighted moments that updates use."""

from dataclasses import dataclass

import numpy as np

from bmi_gym.decoding.encoding import Moments
from bmi_gym.kernels import kernel
from bmi_gym.world import Array

MIN_SD_HZ = 1.5
"""The floor on the SD of a channel's rate, which keeps a silent channel's weights finite."""
MISSED_SPIKES = 20
"""A channel is dead if it has no spike in a trial in which this many were expected."""


def pool_bins(width: int, weights: Array, *series: Array) -> list[Array]:
    """Return the mean weight of each run of `width` bins, then each series' weighted means.

    `weights` is [session, bin], and each series is [session, bin, entry].
    """
    sessions, samples = len(weights), -(-weights.shape[1] // width)
    padded = np.zeros((sessions, samples * width), np.float32)
    padded[:, : weights.shape[1]] = weights
    totals = padded.reshape(sessions, samples, width).sum(axis=2)
    means = [np.zeros((sessions, samples, values.shape[2]), np.float32) for values in series]
    for values, out in zip(series, means, strict=True):
        _accumulate_means(width, padded, totals, np.asarray(values, np.float32), out)
    return [totals / np.float32(width), *means]


@kernel
def _accumulate_means(
    width: int, weights: Array, totals: Array, values: Array, means: Array
) -> None:
    for i in range(len(values)):
        for t in range(values.shape[1]):
            if weights[i, t] > 0:
                fraction, mean = weights[i, t] / totals[i, t // width], means[i, t // width]
                for entry in range(len(mean)):
                    mean[entry] += fraction * values[i, t, entry]


@dataclass
class SampleCovariance:
    """Means and covariances of an intention x and of features z, with a leading session axis."""

    samples: Array
    x_mean: Array
    z_mean: Array
    z_sd: Array
    xx: Array
    xz: Array
    zz: Array


class DecayingMoments(Moments):
    """Moments that decay with a half-life, and a timer that ends a batch after `batch_s`."""

    def __init__(
        self, sessions: int, axes: int, channels: int, dt: float, half_life_s: float, batch_s: float
    ) -> None:
        super().__init__(sessions, axes, channels)
        self.dt, self.half_life_s, self.batch_s = dt, half_life_s, batch_s
        self.elapsed_s = np.zeros(sessions)

    def add_trial(self, x: Array, counts: Array, weights: Array, bins: Array) -> Array:
        """Add samples, [session, sample, ...], of trials that lasted `bins`, [session].

        Return the mask of the sessions whose batch is complete.
        """
        self.add_bins(x, counts, weights, 0.5 ** (bins * self.dt / self.half_life_s))
        self.elapsed_s += bins * self.dt
        is_due = (self.elapsed_s >= self.batch_s) & (self.is_informative | (self.axes == 0))
        self.elapsed_s[is_due] = 0
        return is_due

    def remove_dead_channels(self, counts: Array, bins: Array) -> Array:
        """Zero the moments of the channels that are dead in `counts`, [session, bin, channel].

        Return their mask, [session, channel].
        """
        expected = self.compute_scales()[1] * bins[:, None]
        is_dead = (expected > MISSED_SPIKES) & (np.einsum("itc->ic", counts) == 0)
        rows, channels = np.nonzero(is_dead)
        indices = 1 + self.axes + channels
        self.sums[rows, indices] = self.sums[rows, :, indices] = 0
        return is_dead

    def compute_scales(self) -> tuple[Array, Array, Array]:
        """Return the mean of x, and the mean and SD of each channel, each [session, :]."""
        samples, first = np.maximum(self.sums[:, 0, :1], np.float32(1e-6)), 1 + self.axes
        mean, power = self.sums[:, 0] / samples, np.einsum("icc->ic", self.sums) / samples
        # The relative term covers the rounding of sums in single precision.
        variance = 1.0001 * power - mean**2 + (MIN_SD_HZ * self.dt) ** 2
        return mean[:, 1:first], mean[:, first:], np.sqrt(variance[:, first:])

    def compute_covariance(self, mask: Array) -> SampleCovariance:
        """Return the statistics of the sessions in `mask`, [session]."""
        joint = self.sums[mask]
        samples = np.maximum(joint[:, 0, 0], np.float32(1e-6))
        joint /= samples[:, None, None]
        mean = joint[:, 0].copy()
        joint -= np.einsum("ia,ib->iab", mean, mean)
        x, z, sd = np.s_[1 : 1 + self.axes], np.s_[1 + self.axes :], self.compute_scales()[2][mask]
        np.einsum("icc->ic", joint)[:, z] = sd**2
        blocks = joint[:, x, x], joint[:, x, z], joint[:, z, z]
        return SampleCovariance(samples, mean[:, x], mean[:, z], sd, *blocks)
