"""The SQLite record of inputs, slots, runs and requests."""
