"""The sizes that decide where a call's steps run, and how much memory each takes, for the budget."""

# Up to this size, a body is decoded and an answer encoded on the event loop. Larger ones go to a thread.
SMALL_BYTES = 64 * 1024
HUGE_BYTES = 8 * 2**20  # bodies past this take turns on one thread
# A thread may take this much without asking, so that an ordinary picture is decoded at the first try.
UNASKED_BYTES = 2**24

# A JSON number of two bytes may become eight.
DECODED_TIMES = 4
# Deflate's greatest ratio.
INFLATED_TIMES = 1032
CALL_BYTES = 4096


def bytes_to_decode(body_bytes: int) -> int:
    return DECODED_TIMES * body_bytes + CALL_BYTES


def bytes_to_inflate(body_bytes: int, max_body_bytes: int) -> int:
    """The pieces, and then the whole."""
    return 2 * min(INFLATED_TIMES * body_bytes, max_body_bytes)
