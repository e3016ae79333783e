"""Seeded weather in the layouts of real files."""
