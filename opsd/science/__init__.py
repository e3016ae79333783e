"""Pure array code."""
