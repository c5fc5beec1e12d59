"""Triton's config.pbtxt."""
