"""The manual's examples run, and print what their comments say.

What they name on the internet is replaced by a registry, a package mirror and a scripted model on loopback.
"""

import subprocess
import sys

import pytest

from tests.client.shell import Cli, embedded_home
from tests.conftest import _servers
from tests.runner.scripted_model import Say, ScriptedModel, use
from tests.support.backend import Backend
from tests.support.manual import ROOT, as_script, fenced, unprinted
from tests.support.packages import copy_packages
from tests.support.services import free_port
from tests.support.tenants import Tenants

pytestmark = pytest.mark.slow

MODEL = "anthropic:claude-sonnet-4-5"
COPY_PACKAGES = "sh -c 'site=$(python3 -m site --user-site); mkdir -p $site; cp -r /packages/all/* $site'"
GUIDES = """agents builds chat code coding-agent content data-agent door evaluations forks images merging network
    programs root runner runs templates turns"""
PAGES = [
    "README.md",
    "docs/concepts/sandboxes.md",
    "docs/concepts/workspaces.md",
    "docs/reference/cli.md",
    "docs/reference/python.md",
    *(f"docs/guides/{name}.md" for name in GUIDES.split()),
]
MODEL_STEPS = {
    "docs/guides/chat.md": [
        use("execute_command", command="echo 42 > answer.txt"),
        Say("Done.\n"),
        Say('{"answer": 42}'),
    ],
    "docs/guides/coding-agent.md": [
        use("edit_file", path="config.json", old_text=",", new_text=""),
        Say("Fixed.\n"),
    ],
    "docs/guides/turns.md": [use("execute_command", command="cat attachments/*/sales.csv"), Say("South.")],
}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def server(model, image_settings, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with _servers(Backend.embedded(home), home) as start:
        yield start(
            budget_memory_mb=1_000_000, door=True, models={"scripted": model.settings()}, **image_settings
        )


def follow(script, promised, env, folder):
    with Cli(env, folder) as cli:
        done = cli.script(f"exec 2>&1\n{script}")
    assert (done.returncode, unprinted(promised, done.stdout)) == (0, []), done.stdout
    assert "Traceback" not in done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples(page, server, model, registry, apt_repository, tmp_path):
    script, promised = as_script(page)
    answers = model.script(*MODEL_STEPS.get(page, ()))
    stand_ins = {
        "debian:12": registry.debian,
        "deb.debian.org": apt_repository.authority,
        "apt-get update": f"echo deb [trusted=yes] {apt_repository.url}/ ./ > /etc/apt/sources.list && apt-get update",
        f'model="{MODEL}"': f'model="scripted", instructions="{answers.instructions}"',
        f"-m {MODEL}": f"-m scripted --instructions '{answers.instructions}'",
        "--allow-host pypi.org --allow-host files.pythonhosted.org": "--mount /packages=packages",
        "pip install pandas matplotlib": COPY_PACKAGES,
    }
    for outside, ours in stand_ins.items():
        script = script.replace(outside, ours)

    with Tenants(server) as tenants:
        token = tenants.operator.create_token(tenant=tenants.add()).secret
        if "/packages" in script:
            copy_packages(
                tenants.connect(token).workspace("packages", mirror=False), "all", "pandas", "matplotlib"
            )
        follow(script, promised, server.client_env | {"MOORAGE_TOKEN": token}, tmp_path)
    assert answers.steps == []


def test_the_tutorial_on_a_background_server(tmp_path):
    with embedded_home(tmp_path / "home") as env:
        follow(*as_script("docs/tutorial.md"), env, tmp_path)


def test_three_lines_switch_from_e2b(tmp_path):
    [switch] = fenced("docs/guides/e2b.md", "bash")
    assert switch in fenced("README.md", "bash")
    api, door = free_port(), free_port()
    switch = switch.replace("7300", str(api)).replace("7301", str(door))
    await_door = (
        f"trap 'kill $!; wait' EXIT; until (: </dev/tcp/127.0.0.1/{door}); do kill -0 $!; sleep 0.2; done\n"
    )
    script, promised = as_script("docs/guides/e2b.md")
    with embedded_home(tmp_path / "home") as env:
        follow(switch + await_door + script, promised, env | {"MOORAGE_LISTEN": f"127.0.0.1:{api}"}, tmp_path)


def test_the_picture_shows_what_its_commands_print_today():
    drawn = subprocess.check_output([sys.executable, ROOT / "scripts/draw_terminal.py"], text=True)
    assert drawn == (ROOT / "docs/terminal.svg").read_text()
