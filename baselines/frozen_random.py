"""The coadaptive agents' starting decoder, frozen."""

from collections.abc import Sequence

import numpy as np

from bmi_gym.decoding.filters import FilterDecoder
from bmi_gym.decoding.random_start import RandomStartFilter
from bmi_gym.settings import configurable
from bmi_gym.trial import Trial
from bmi_gym.world import Rig


@configurable
class Random(FilterDecoder):
    """Frozen random weights at a normal speed, so only the subject learns.

    It continues to centre the counts by their running mean.
    """

    uses = "nothing"

    def reset(self, rig: Rig, rng: Sequence[np.random.Generator]) -> None:
        """Draw the weights for a gain of 1, so that `gain` scales the speed."""
        super().reset(rig, rng)
        self.filter = RandomStartFilter(rig, rng, 1.0)

    def update(self, trial: Trial) -> None:
        """Freeze the weights' scaling after the first trial."""
        self.filter.is_scaling[:] = False
