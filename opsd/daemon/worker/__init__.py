"""Running jobs in other processes, here or on a cluster."""
