"""Model bundles and which of them are active."""
