"""`jitney bench`: a client that loads any Open Inference Protocol server, and knows it only through HTTP."""
