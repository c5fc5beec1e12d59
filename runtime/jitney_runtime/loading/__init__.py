"""From a source to an engine."""
