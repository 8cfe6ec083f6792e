"""The training plan and the capabilities of network decoders. This imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from bmi_gym.decoding.supervised import SupervisedDecoder
from bmi_gym.recordings import Recording
from bmi_gym.world import Array

NETWORK_CAPABILITIES = replace(SupervisedDecoder.capabilities, is_slow_to_fit=True)


@dataclass(frozen=True)
class TrainingPlan:
    """The settings of the training loop. `setting_types` describes each."""

    epochs: float
    least_steps: int
    most_steps: int
    batch: int
    window_s: float
    learning_rate: float
    weight_decay: float
    device: str

    @classmethod
    def from_settings(cls, settings: object) -> Self:
        """Select the plan's fields from a decoder's settings."""
        return cls(*(getattr(settings, field.name) for field in fields(cls)))

    def count_steps(self, window_count: float) -> int:
        """Return the number of gradient steps for data as long as `window_count` windows."""
        steps = round(self.epochs * window_count / self.batch)
        return min(max(steps, self.least_steps), self.most_steps)


def standardize_behavior(recordings: Sequence[Recording]) -> tuple[list[Recording], Array, Array]:
    """Return the recordings with z-scored behaviour, and its pooled mean and SD, [column]."""
    behavior = np.concatenate([day.behavior[day.labelled] for day in recordings], dtype=float)
    mean, sd = behavior.mean(axis=0), behavior.std(axis=0)
    divisor = np.where(sd > 0, sd, 1)
    return [replace(day, behavior=(day.behavior - mean) / divisor) for day in recordings], mean, sd
