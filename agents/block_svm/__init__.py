"""Block-updated support vector machines in the style of Olson et al. 2005."""

from bmi_gym.agents.block_svm.agent import BlockSVM

__all__ = ["BlockSVM"]
