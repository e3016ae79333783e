"""Dynamical tropopause pressure over Tibet from FY-4 AGRI."""
