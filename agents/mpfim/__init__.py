"""Multiple paired forward-inverse models, as proposed for a dynamic data-driven BMI."""

from bmi_gym.agents.mpfim.agent import MPFIM

__all__ = ["MPFIM"]
