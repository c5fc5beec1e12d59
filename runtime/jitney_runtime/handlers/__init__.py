"""Users' own Python, which runs only in child processes."""
