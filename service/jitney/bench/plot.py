"""Latency against throughput, as a picture. matplotlib is optional and slow to import, so it is imported on use."""

from pathlib import Path

from jitney.bench.sweep import Step
from jitney_runtime.core.errors import JitneyError

FORMATS = (".png", ".svg", ".pdf")


def check(path: Path) -> None:
    """Raises now whatever would keep a plot from being drawn after the measuring."""
    if path.suffix.lower() not in FORMATS:
        raise JitneyError(f"cannot plot to {path}: its name must end in one of {', '.join(FORMATS)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise JitneyError("--plot needs matplotlib; install jitney's plot extra: pip install '.[plot]'") from error


def draw(title: str, steps: list[Step], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    answered = [step for step in steps if step.completed]
    rates = [step.requests_per_second for step in answered]
    axes.plot(rates, [step.p99_ms for step in answered], "o-", label="p99")
    axes.plot(rates, [step.p50_ms for step in answered], "o-", label="p50")
    for step in answered:
        label = str(step.load)
        if step.failures:
            label += ", some failed"
        if step.generator_limit:
            label += " *"
        point = (step.requests_per_second, step.p99_ms)
        axes.annotate(label, point, xytext=(0, 7), textcoords="offset points", ha="center", fontsize=8)
    limited = "   (* the load generator was the limit)" if any(step.generator_limit for step in answered) else ""
    axes.set(xlabel=f"requests a second{limited}", ylabel="latency, ms", xlim=(0, 1.1 * max(rates, default=1)))
    axes.set_title(title, parse_math=False)
    axes.set_yscale("log")
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.margins(y=0.1)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=150)
