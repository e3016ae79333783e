"""One reader for each satellite instrument."""
