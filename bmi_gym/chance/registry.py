"""The chance tests of simulated sessions, by name."""

from bmi_gym.chance.replay import replay_spikes, shuffle_bins
from bmi_gym.chance.tone_times import redraw_tone_times

CHANCE_TESTS = {"replay": replay_spikes, "tone-times": redraw_tone_times, "shuffle": shuffle_bins}
