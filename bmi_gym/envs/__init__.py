"""Gymnasium and Stable-Baselines3 adapters for the simulator."""
