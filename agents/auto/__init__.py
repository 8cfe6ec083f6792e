"""This project's coadaptive decoder."""

from bmi_gym.agents.auto.agent import Auto

__all__ = ["Auto"]
