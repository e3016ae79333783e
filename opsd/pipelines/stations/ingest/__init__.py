"""From a logger's files to checked hourly values."""
