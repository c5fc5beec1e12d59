"""Finds a model's task, and attaches its ops to the graph."""
