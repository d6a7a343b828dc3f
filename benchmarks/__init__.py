"""Speed and memory beside NVIDIA LEAPP, as ratios within one run. `make bench` runs them."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # For the peers too.
