"""Moorage as a user installs it, away from the checkout."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.client.shell import Cli, embedded_home

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    run("git", *(word for each in settings for word in ("-c", each)), "commit", "-qm", "All", cwd=copy)
    return copy


def make_environment(directory):
    """An empty one that borrows the dependencies, so that no test needs a registry.

    Python reads no .pth file in a borrowed directory, so the editable checkout stays out of sight.
    """
    run(sys.executable, "-m", "venv", "--without-pip", directory)
    packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin" / "python"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_a_command_on_an_attachment(origin, source, tmp_path):
    python = make_environment(tmp_path / "environment")
    if origin == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=source)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    else:
        requirement = f"git+{source.as_uri()}"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, requirement)
    places = run(
        python, "-c", "import moorage as a, moorage_server as b; print(a.__file__, b.__file__)", cwd="/"
    )
    assert all(place.startswith(str(tmp_path)) for place in places.split())

    data = os.urandom(4402)
    (tmp_path / "Café menu.PNG").write_bytes(data)
    with embedded_home(tmp_path / "home") as env, Cli(env, tmp_path, python.with_name("moorage")) as cli:
        line = 'sha256sum < "$MOORAGE_ATTACHMENTS" > hash'
        cli("run", "--attachment", "Café menu.PNG", "--", "sh", "-c", line)
        assert cli("fs", "cat", "default:hash").stdout[:64].decode() == hashlib.sha256(data).hexdigest()
