"""Jobs, worker processes and clusters."""
