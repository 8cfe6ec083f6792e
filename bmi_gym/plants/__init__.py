"""The effectors that the agent's actions move."""

from bmi_gym.plants.arm import Arm
from bmi_gym.plants.base import PLANTS, Plant
from bmi_gym.plants.cursor import Cursor
from bmi_gym.plants.pitch import Pitch

__all__ = ["PLANTS", "Arm", "Cursor", "Pitch", "Plant"]
