"""The working copy of a tree: finding what commands changed, and applying what others changed.

Paths are bytes, relative to the tree's root, which is the empty path.
"""
