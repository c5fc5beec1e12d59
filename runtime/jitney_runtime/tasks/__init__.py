"""What comes before and after a model: text, pictures and sparse rows in, and answers out."""
