"""Fields of ERA5 and MERRA-2."""
