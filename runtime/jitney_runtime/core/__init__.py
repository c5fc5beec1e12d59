"""The boundary: all that a server knows of the runtime. What crosses it is plain data."""
