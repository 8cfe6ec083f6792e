"""A recurrent decoder that is trained on many days, after Sussillo et al. 2016."""

from bmi_gym.baselines.rnn.agent import RNN

__all__ = ["RNN"]
