"""One call from admission to reply, whatever carries it."""
