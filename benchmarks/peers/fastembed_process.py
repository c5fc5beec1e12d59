"""fastembed as a library. Each line in is a JSON order, and each line out its answer."""

import json
import sys
import time
from itertools import cycle
from pathlib import Path

from fastembed import TextEmbedding  # type: ignore[import-not-found]


def main() -> None:
    folder, requests_file = sys.argv[1:]
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", threads=1, specific_model_path=folder)
    requests = json.loads(Path(requests_file).read_text())
    in_turn = cycle(requests)
    for order in map(json.loads, sys.stdin):
        answer: object
        if "answers" in order:
            answer = [vector.tolist() for texts in requests[: order["answers"]] for vector in model.embed(texts)]
        else:
            done, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < order["seconds"]:
                list(model.embed(next(in_turn)))
                done += 1
            answer = done / elapsed
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
