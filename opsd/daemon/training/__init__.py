"""Verifying and training in a low-priority process beside the daemon."""
