"""Runs agents over many subjects, and stores and aggregates the results."""
