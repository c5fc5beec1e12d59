"""Child processes, and engines and repositories that are in another process."""
