"""The keypoint networks of Vasilache et al. 2024, with three types of recurrent cell."""

from bmi_gym.baselines.keypoint.agent import Keypoint, KeypointGRU, KeypointLIF, KeypointSGRU

__all__ = ["Keypoint", "KeypointGRU", "KeypointLIF", "KeypointSGRU"]
