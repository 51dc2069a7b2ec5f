"""Whole trees in and out: import from a bucket, and export as a stream or a tar archive."""
