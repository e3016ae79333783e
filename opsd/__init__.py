"""Hourly weather products from satellite granules and station files."""

__version__ = "0.1.0"
