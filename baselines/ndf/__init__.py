"""The neural dynamical filter (Kao et al. 2015)."""

from bmi_gym.baselines.ndf.agent import NDF

__all__ = ["NDF"]
