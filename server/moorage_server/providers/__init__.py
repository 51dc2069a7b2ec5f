"""Providers start, find, dial and stop machines. Files and commands are the guest's business."""
