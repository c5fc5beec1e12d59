"""Benchmarks. `python -m benchmarks` runs jitney beside its peers."""

import os

# Set before the libraries that read them are imported; the servers inherit them.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
