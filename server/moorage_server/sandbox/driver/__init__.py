"""What the one replica that holds a machine's claim does with it.

A driver keeps nothing that the rows and the guest do not also hold, so any failure is met in one way:
start again from them.
"""
