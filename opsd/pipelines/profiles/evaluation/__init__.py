"""Scoring a model, and the report's tables and figures."""
