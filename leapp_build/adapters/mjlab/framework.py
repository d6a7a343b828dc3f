"""The versions of mjlab that the adapter knows."""

from leapp_build.adapters.base import Framework

MJLAB = Framework("mjlab", "mjlab", (1, 6), (1, 6))
