"""Position as a known input: the activity that it explains is subtracted from the counts."""

import numpy as np

from bmi_gym.agent import Rows
from bmi_gym.decoding.encoding import Encoding
from bmi_gym.world import Array

POSITION_SCALE = 0.02
"""Scales position as a regressor, so that a ridge shrinks its tuning more than velocity's."""


class KnownPosition(Rows):
    """counts = baseline + velocity @ tuning + position @ position tuning + noise"""

    def __init__(self, sessions: int, axes: int, channels: int) -> None:
        self.axes = axes
        self.tuning = np.zeros((sessions, axes, channels), np.float32)

    def build_regressors(self, velocity: Array, states: Array) -> Array:
        """Join `velocity`, [..., axis], and the position in `states`, [..., entry]."""
        return np.concatenate([velocity, POSITION_SCALE * states[..., : self.axes]], axis=-1)

    def split_encoding(self, joint: Encoding, mask: Array) -> Encoding:
        """Store the position tuning of `joint` in the sessions in `mask`, and return the rest."""
        self.tuning[mask] = POSITION_SCALE * joint.tuning[mask, self.axes :]
        return Encoding(joint.baseline, joint.tuning[:, : self.axes].copy(), joint.noise)

    def subtract_activity(self, counts: Array, states: Array) -> Array:
        """Return `counts` minus the position's activity. Both arguments are [session, bin, :]."""
        return counts - states[..., : self.axes] @ self.tuning
