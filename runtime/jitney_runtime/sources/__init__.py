"""Folders, the hub and stores, as local files."""
