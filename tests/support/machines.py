"""Machines outlive servers, so tests look for them, and end them, through the provider."""


def stop_machines(backend, home):
    pass
