"""Probabilistic retrospective inference of targets (Wilson et al. 2023)."""

from bmi_gym.agents.pri_t.agent import PRIT

__all__ = ["PRIT"]
