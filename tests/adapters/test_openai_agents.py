import asyncio
import base64
import io
import json
import re
import tarfile
from pathlib import Path

import pytest
from agents import OpenAIProvider, RunConfig, Runner
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import Dir, File
from agents.sandbox.errors import (
    ExecNonZeroError,
    ExecTimeoutError,
    InvalidManifestPathError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.sandbox.types import User
from openai import AsyncOpenAI
from PIL import Image

from moorage.adapters.openai_agents import MoorageSandboxClient, MoorageSandboxClientOptions
from tests.support.waiting import eventually

# A tool call returns as soon as its command ends.
PATIENT = {"yield_time_ms": 30_000}


@pytest.fixture
def sandboxes(async_client):
    return MoorageSandboxClient(async_client)


@pytest.fixture
def options(name):
    return MoorageSandboxClientOptions(workspace=name, exposed_ports=(8000,))


@pytest.fixture
async def run(sandboxes, options, model):
    async with AsyncOpenAI() as openai:

        async def run(*script, manifest=None):
            model.script = list(script)
            config = RunConfig(
                sandbox=SandboxRunConfig(client=sandboxes, options=options, manifest=manifest),
                model_provider=OpenAIProvider(openai_client=openai),
                tracing_disabled=True,
            )
            await Runner.run(SandboxAgent("coder"), "Work", run_config=config, max_turns=30)
            return model.results

        yield run


def patch(*lines):
    return "apply_patch", "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


async def test_the_runners_tools_share_the_workspace(run, ws, client, tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(picture, "PNG")
    ws.write("chart.png", picture.getvalue())
    manifest = Manifest(
        entries={"src": Dir(children={"a.txt": File(content=b"old\n"), "gone.txt": File(content=b"x\n")})},
        environment=Environment(value={"GREETING": "hello"}),
    )
    *_, output, image = await run(
        patch("*** Update File: src/a.txt", "*** Move to: src/b.txt", "@@", "-old", "+new"),
        patch("*** Add File: docs/c.txt", "+added", "*** Delete File: src/gone.txt"),
        ("exec_command", {"cmd": "echo $GREETING $(cat src/* docs/*) | tee out; exit 3", **PATIENT}),
        ("view_image", {"path": "chart.png"}),
        manifest=manifest,
    )
    assert "exited with code 3" in output and output.endswith("hello new added\n")
    assert base64.b64encode(picture.getvalue()).decode() in image
    assert ws.read("out") == b"hello new added\n"
    assert client.sandboxes(workspace=ws.name) == []
    assert list((tmp_path / "state").rglob("*.tar")) == []


async def test_a_command_outlasts_its_tool_call_and_takes_input_from_a_terminal(run, ws):
    def answer(result):
        number = int(re.search(r"session ID (\d+)", result)[1])
        return "write_stdin", {"session_id": number, "chars": "Zoë\n", **PATIENT}

    line = "test -t 0 && read name && echo hello $name | tee greeting"
    _, ended, left = await run(
        ("exec_command", {"cmd": line, "tty": True, "yield_time_ms": 0}),
        answer,
        ("exec_command", {"cmd": "sleep 600", "yield_time_ms": 0}),
    )
    assert "exited with code 0" in ended and "hello Zoë" in ended
    assert "running with session ID" in left
    assert ws.read("greeting").decode() == "hello Zoë\n"


async def test_a_saved_state_resumes_on_the_files_as_they_are_now(sandboxes, options, ws, tmp_path):
    manifest = Manifest(entries={"seed": File(content=b"seed")})
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    async with await sandboxes.create(options=options, manifest=manifest, snapshot=snapshot) as session:
        await session.exec("echo grown > seed")
    ws.write("later", "from elsewhere")
    saved = json.dumps(sandboxes.serialize_session_state(session.state))
    async with await sandboxes.resume(sandboxes.deserialize_session_state(json.loads(saved))) as session:
        assert (await session.exec("cat seed later")).stdout == b"grown\nfrom elsewhere"


async def test_a_snapshot_brings_back_a_deleted_workspace(sandboxes, options, client, ws, tmp_path):
    manifest = Manifest(entries={"brief": File(content=b"passing", ephemeral=True)})
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    async with await sandboxes.create(options=options, manifest=manifest, snapshot=snapshot) as session:
        await session.exec("mkdir -p d/empty; echo 'echo ran' > d/tool; chmod +x d/tool; ln -s d/tool link")
    with tarfile.open(next(tmp_path.glob("*.tar"))) as archive:
        assert sorted(archive.getnames()) == ["d", "d/empty", "d/tool", "link"]
    client.delete_workspace(ws.name)
    async with await sandboxes.resume(session.state) as session:
        assert (await session.exec("./link; ls d; cat brief")).stdout == b"ran\nempty\ntool\npassing"


async def test_failures_are_the_sdks_own(async_client, options):
    sandboxes = MoorageSandboxClient(async_client, read_only=["/ref/**"])
    async with await sandboxes.create(options=options) as session:
        await session.exec("ln -s /tmp out; mkdir empty")
        for error, attempt in [
            (WorkspaceReadNotFoundError, lambda: session.read(Path("absent"))),
            (InvalidManifestPathError, lambda: session.read(Path("/tmp/file"))),
            (InvalidManifestPathError, lambda: session.write(Path("out/file"), io.BytesIO())),
            (WorkspaceArchiveWriteError, lambda: session.write(Path("ref/law"), io.BytesIO())),
            (WorkspaceArchiveWriteError, lambda: session.hydrate_workspace(io.BytesIO(b"no archive"))),
            (ExecNonZeroError, lambda: session.ls("absent")),
            (ExecNonZeroError, lambda: session.rm("empty")),
            (ExecTimeoutError, lambda: session.exec("sleep 600", timeout=0.1)),
            (ValueError, lambda: session.exec("id", user="root")),
        ]:
            with pytest.raises(error):
                await attempt()
        listed = [(entry.path, entry.kind.value) for entry in await session.ls(".")]
        assert ("/workspace/out", "symlink") in listed and ("/workspace/empty", "directory") in listed


@pytest.mark.parametrize("manifest", [Manifest(root="/srv"), Manifest(users=[User(name="other")])])
async def test_a_manifest_that_cannot_be_met_is_refused(sandboxes, options, manifest):
    with pytest.raises(ValueError, match="Moorage sandbox"):
        await sandboxes.create(options=options, manifest=manifest)


async def test_an_exposed_port_reaches_the_sandbox(sandboxes, options):
    async with await sandboxes.create(options=options) as session:
        await session.write(Path("page"), io.BytesIO(b"served"))
        await session.pty_exec_start("python3 -m http.server -b 127.0.0.1 8000", yield_time_s=0)
        endpoint = await session.resolve_exposed_port(8000)

        async def fetch():
            reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
            try:
                writer.write(b"GET /page HTTP/1.0\r\n\r\n")
                return await reader.read()
            except ConnectionError:
                return None
            finally:
                writer.close()

        assert (await eventually(fetch)).endswith(b"served")
