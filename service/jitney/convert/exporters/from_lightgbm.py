"""LightGBM's own text files."""

from .boosters import open_lightgbm
from .job import Job, run
from .tables import export_table


def export(job: Job) -> None:
    export_table(job, open_lightgbm(job.source))


if __name__ == "__main__":
    run(export)
