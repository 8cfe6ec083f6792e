"""Null tests, and the statistics that they share."""
