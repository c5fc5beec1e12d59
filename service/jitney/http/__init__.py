"""The HTTP transport: bytes in, bytes out."""
