"""Fetching from the open archives. The daemon's parent imports these, so they import no array library."""
