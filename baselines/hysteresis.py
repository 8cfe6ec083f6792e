"""The hysteresis neural dynamical filter (Kao et al. 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from bmi_gym.baselines.ndf import NDF
from bmi_gym.baselines.ndf.dynamics import LinearSystem, fit_system, initialize_system
from bmi_gym.recordings import Recording
from bmi_gym.settings import InputError, configurable
from bmi_gym.world import Array, Rig


@configurable
class Hysteresis(NDF):
    """An `ndf` that keeps the dynamics of its first fit, made before any fault of the array.

    Each later fit learns only how the channels load on the latents, and the readout.
    """

    def __post_init__(self) -> None:
        self.stored_systems: list[LinearSystem] = []

    def reset(self, rig: Rig, rng: Sequence[np.random.Generator]) -> None:
        """Discard the stored dynamics."""
        super().reset(rig, rng)
        self.stored_systems = []

    def fit(self, recording: Recording | Sequence[Recording]) -> Self:
        """Fit as `ndf` does the first time, and with those dynamics afterwards."""
        recordings = [recording] if isinstance(recording, Recording) else recording
        if stored_count := len(self.stored_systems):
            self._check_bin_width(recordings[0])
            if len(recordings) != stored_count:
                raise InputError(
                    f"hysteresis stores the dynamics of {stored_count} recording(s), but got "
                    f"{len(recordings)}. Make a new decoder."
                )
        super().fit(recordings)
        self.stored_systems = self.stored_systems or self.systems
        return self

    def _fit_system(self, row: int, counts: Array, ages: Array) -> LinearSystem:
        if not self.stored_systems:
            return super()._fit_system(row, counts, ages)
        old, channels = self.stored_systems[row], counts.shape[1]
        if channels == len(old.private):
            # No channel is trusted more than its present variance allows.
            start = replace(old, private=np.maximum(old.private, counts.var(axis=0)))
        else:
            latents = len(old.noise)
            new = initialize_system(counts, ages, min(latents, channels))
            loadings = np.pad(new.loadings, ((0, 0), (max(latents - channels, 0), 0)))
            start = replace(old, loadings=loadings, private=new.private)
        return fit_system(start, counts, ages, self.settings.iterations, hold_dynamics=True)
