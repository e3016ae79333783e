"""The one path from files to scenes and products."""
