"""The long-running process: ticks, plans, workers and publishing."""
