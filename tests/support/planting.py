"""Starts a server with a bug in it, to show that a check can fail."""

import os
import textwrap


def planted(directory, source):
    """The environment in which a Python process runs `source` before anything else."""
    directory.mkdir(exist_ok=True)
    (directory / "sitecustomize.py").write_text(textwrap.dedent(source))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}
