"""What comes before and after a model, on the server's side: readers of items, and heads that make answers."""
