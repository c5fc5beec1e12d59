"""Follows the batch axis through a graph, without running it."""
