"""`make bench`: Moorage and its baselines, interleaved in one run. See docs/performance.md."""
