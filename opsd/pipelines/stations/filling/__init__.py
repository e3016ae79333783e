"""Filling gaps, as the daemon does it."""
