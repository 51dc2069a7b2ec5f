"""The program inside every sandbox. It runs commands and keeps the working copy.

It imports only the standard library, and of that the low-level modules (`_socket`, not `socket`): its
imports are most of the time that a sandbox takes to start, and most of an idle sandbox's memory.
"""
