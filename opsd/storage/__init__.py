"""Folders, S3 and HTTP behind one interface."""
