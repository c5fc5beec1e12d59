"""What surrounds a body of any format: its media type, its compression and its parts."""
