"""A compact latent factor analysis via dynamical systems (Pandarinath et al. 2018)."""

from bmi_gym.baselines.lfads.agent import LFADS

__all__ = ["LFADS"]
