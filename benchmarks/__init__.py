"""Speed and memory beside NVIDIA LEAPP, as ratios within one run. `make bench` runs them."""
