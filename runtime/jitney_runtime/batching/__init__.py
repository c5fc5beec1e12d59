"""Deciding whether a model may be batched, and batching it."""
