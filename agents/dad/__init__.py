"""Distribution alignment decoding (Dyer et al. 2017)."""

from bmi_gym.agents.dad.agent import DAD

__all__ = ["DAD"]
