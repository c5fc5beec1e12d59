"""At run time: the queue, and a batch's way through a runner."""
