"""A standalone decoder: stepped on live counts, stored, and timed against the bin width."""
