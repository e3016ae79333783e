"""A station's stored rows, which are only ever added to, and which of them count."""
