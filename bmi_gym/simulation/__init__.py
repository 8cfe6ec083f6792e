"""The closed loop: configuration, the step, the agent driver and protocols."""
