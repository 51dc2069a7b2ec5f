"""Machines as pods. The cluster schedules them, and the same guest runs in each."""
