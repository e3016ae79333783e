"""Training, gating, verifying and reporting on models."""
