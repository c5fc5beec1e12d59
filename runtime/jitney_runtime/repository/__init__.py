"""Which versions serve, and roll-outs."""
