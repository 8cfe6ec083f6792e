"""The recalibrated feedback intention-trained Kalman filter (Gilja et al. 2012)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from bmi_gym.decoding.filters import FilterDecoder
from bmi_gym.decoding.intention import (
    estimate_straight_intention,
    require_velocity_control,
    rotate_to_intention,
)
from bmi_gym.decoding.position import KnownPosition
from bmi_gym.decoding.random_start import RandomStartFilter
from bmi_gym.decoding.samples import DecayingMoments
from bmi_gym.decoding.setting_types import (
    HALF_LIFE_BOUNDS,
    KALMAN_BOUNDS,
    BatchDuration,
    HalfLife,
    PriorSmoothing,
    ReactionTime,
)
from bmi_gym.decoding.tuned import load_tuned_defaults
from bmi_gym.settings import configurable
from bmi_gym.trial import Trial
from bmi_gym.world import Array, Rig


@configurable
class ReFIT(FilterDecoder):
    """Refits to its own velocities, rotated to the target (Gilja et al. 2012 style).

    Each keeps its speed, and is zero on the target. Position is known, not estimated. A trial's
    speeds are scaled to a typical mean, or each refit would inherit the last one's gain.
    """

    search: ClassVar = KALMAN_BOUNDS | HALF_LIFE_BOUNDS | {"batch_s": (2.0, 30.0)}
    tuned_defaults: ClassVar = load_tuned_defaults("refit")

    smoothing_s: PriorSmoothing = 0.5
    reaction_s: ReactionTime = 0.2
    half_life_s: HalfLife = 60.0
    batch_s: BatchDuration = 2.0

    def reset(self, rig: Rig, rng: Sequence[np.random.Generator]) -> None:
        """Start from random weights and empty moments."""
        require_velocity_control(rig, "refit")
        super().reset(rig, rng)
        self.filter = RandomStartFilter(rig, rng, self.settings.gain)
        self.position = KnownPosition(len(rng), rig.action_dim, rig.channels)
        timing = rig.dt, self.settings.half_life_s, self.settings.batch_s
        self.moments = DecayingMoments(len(rng), 2 * rig.action_dim, rig.channels, *timing)

    def act(self, counts: Array, state: Array) -> Array:
        """Subtract the position's activity, and run the filter."""
        return super().act(
            self.position.subtract_activity(counts[:, None], state[:, None])[:, 0], state
        )

    def update(self, trial: Trial) -> None:
        """Add the rotated velocities, and refit where a batch is complete."""
        straight, usable = estimate_straight_intention(trial, self.rig, self.settings.reaction_s)
        rotated = rotate_to_intention(straight, trial.actions, self.rig.spatial_dim)
        typical, decoded = (
            np.sum(usable * np.linalg.norm(x, axis=2), axis=1, dtype=float)
            for x in (straight, rotated)
        )
        rotated *= (typical / np.maximum(decoded, 1e-6))[:, None, None]
        regressors = self.position.build_regressors(rotated, trial.states)
        is_due = self.moments.add_trial(regressors, trial.counts, usable, trial.bins)
        if is_due.any():
            joint = self.moments.fit_regularized(self.rig)
            self.filter.set_prior(self.rig, self.settings.smoothing_s, is_due)
            self.filter.set_encoding(self.position.split_encoding(joint, is_due), is_due)
