"""Networks in torch, and the one loop that trains them. Agents import this only to fit."""

from bmi_gym.settings import require_extra

with require_extra("rl"):
    import torch  # noqa: F401
