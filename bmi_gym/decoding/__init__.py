"""Decoder components: intention estimates, update rules and filters."""
