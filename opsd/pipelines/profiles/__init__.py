"""Refined temperature and humidity profiles from GK2A AMI."""
