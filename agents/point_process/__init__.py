"""The adaptive optimal-feedback-control point-process filter (Shanechi et al. 2016)."""

from bmi_gym.agents.point_process.agent import PointProcess

__all__ = ["PointProcess"]
