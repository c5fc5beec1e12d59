""":predict and /invocations: a row in, an answer out, for every kind of model."""
