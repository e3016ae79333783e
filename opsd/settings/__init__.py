"""What the tables of the configuration are built from."""
