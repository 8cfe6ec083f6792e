"""The interface of a filter, and the decoder that runs one."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol, Self, cast

import numpy as np

from bmi_gym.agent import BatchAgent, Capabilities
from bmi_gym.decoding.setting_types import Gain
from bmi_gym.decoding.tuned import resolve_settings, set_attribute
from bmi_gym.settings import configurable
from bmi_gym.world import Array, Rig

CLOSED_LOOP_CAPABILITIES = Capabilities(
    has_session_rows=True, validates_rig=True, models_counts=True
)


class Filter(Protocol):
    """Maps counts to estimates. A linear one has `weights`, [session, axis, ..., channel]."""

    def decode_bins(self, counts: Array, active: Array) -> Array:
        """Map [session, bin, channel] to [session, bin, axis] in the `active` sessions."""

    def take(self, rows: Array) -> Self:
        """Copy the sessions that `rows` indexes."""


def forward_weights(attribute: str) -> Any:
    """Return a property for the `weights` of the filter in `attribute`, for perturbations."""
    return property(
        lambda owner: getattr(owner, attribute).weights,
        lambda owner, weights: setattr(getattr(owner, attribute), "weights", weights),
    )


@configurable
class FilterDecoder(BatchAgent):
    """action = gain filter(counts). A subclass creates `filter` in `reset`, and adapts it."""

    capabilities = CLOSED_LOOP_CAPABILITIES
    rig, filter = cast(Rig, None), cast(Any, None)
    weights = forward_weights("filter")
    __setattr__ = set_attribute

    gain: Gain = 1.0

    @functools.cached_property
    def settings(self) -> Self:
        """The values in effect on `rig`, read-only."""
        return resolve_settings(self)

    def reset(self, rig: Rig, rng: Sequence[np.random.Generator]) -> None:
        """Select the settings for `rig`."""
        self.rig = rig

    def act(self, counts: Array, state: Array) -> Array:
        """Run the filter for one bin."""
        return self.settings.gain * self.filter.decode_bins(counts[:, None], self.active)[:, 0]
