"""Status, metrics, the status page and logs."""
