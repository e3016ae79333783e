"""Builds the bundled tropopause model from GFS states and computed radiances. None of this ships."""
