"""Bytes to tensors and back, one file a wire format. No I/O."""
