"""JSON text to values and tensors, and back, for every format that is JSON."""
