"""XGBoost's own files: JSON, UBJSON and its old binary format."""

from .boosters import open_xgboost
from .job import Job, run
from .tables import export_table


def export(job: Job) -> None:
    export_table(job, open_xgboost(job, job.source))


if __name__ == "__main__":
    run(export)
