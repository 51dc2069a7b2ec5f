"""Whether the Workspace API or a command serves a path must make no difference."""

import errno

import pytest

from moorage.sync.sandbox_files import SandboxFiles
from tests.support.waiting import wait_until

AWKWARD = "-é $(touch injected) 'a'\n*"


@pytest.fixture(params=["/workspace/top", "/tmp/top"])
def top(request):
    return request.param


@pytest.fixture
def files(box):
    return SandboxFiles(box)


def test_operations(files, top):
    files.write(f"{top}/{AWKWARD}", bytes(range(256)), mode=0o640)
    files.mkdir(f"{top}/.hidden/empty")
    files.copy(f"{top}/{AWKWARD}", f"{top}/new/copy")
    files.move(f"{top}/new", f"{top}/deep/moved")
    assert [(entry.path, entry.kind) for entry in files.list(top)] == [
        (f"{top}/{AWKWARD}", "file"),
        (f"{top}/.hidden", "directory"),
        (f"{top}/deep", "directory"),
    ]
    assert files.list(f"{top}/.hidden/empty") == []
    copy = files.stat(f"{top}/deep/moved/copy")
    assert (copy.size, copy.mode) == (256, 0o640)
    assert files.read(copy.path) == bytes(range(256))
    assert files.read(copy.path, length=2) == b"\0\1"
    files.delete(top, recursive=True)
    assert files.workspace.list() == []
    with pytest.raises(FileNotFoundError):
        files.stat(top)


def test_copy_takes_a_symlink_at_either_end_as_itself(files, box, top):
    box.run(f"mkdir {top} && cd {top} && echo a > a && echo b > b && ln -s b link")
    files.copy(f"{top}/link", f"{top}/twin")
    files.copy(f"{top}/a", f"{top}/link")
    assert [files.read(f"{top}/{name}") for name in ("b", "link")] == [b"b\n", b"a\n"]
    assert files.realpath(f"{top}/twin") == f"{top}/b"


def test_failures(files, box, top):
    box.run(f"mkdir {top} && cd {top} && touch file locked && chmod 0 locked && ln -s loop loop")
    for number, operation, name, *arguments in [
        (errno.ENOENT, files.read, "absent"),
        (errno.ENOENT, files.list, "absent"),
        (errno.ENOENT, files.delete, "absent"),
        (errno.EISDIR, files.read, "."),
        (errno.EISDIR, files.write, ".", b""),
        (errno.ENOTDIR, files.list, "file"),
        (errno.ENOTDIR, files.write, "file/child", b""),
        (errno.EEXIST, files.mkdir, "file"),
        (errno.ELOOP, files.read, "loop"),
        (errno.EACCES, files.read, "locked"),
        (errno.EACCES, files.write, "locked", b""),
    ]:
        with pytest.raises(OSError) as raised:
            operation(f"{top}/{name}", *arguments)
        assert raised.value.errno == number, (operation.__name__, name)


def test_the_workspace_needs_no_command_and_no_machine(files, box):
    box.pause()
    files.write("a/b", b"kept")
    files.move("a", "c")
    assert (files.read("/workspace/c/b"), [entry.name for entry in files.list(".")]) == (b"kept", ["c"])
    assert (box.execs(), box.info().running) == ([], False)


def test_a_symlink_out_of_the_workspace_leads_where_it_does_for_commands(files, box):
    box.run("ln -s /tmp out")
    files.write("out/note", b"outside")
    assert box.run("cat /tmp/note").stdout == files.read("out/note") == b"outside"


def test_a_fifo_is_refused_and_not_waited_for(files, box):
    box.run("mkfifo /tmp/fifo")
    with pytest.raises(OSError, match="not a regular file"):
        files.read("/tmp/fifo")


def test_what_a_running_command_wrote_is_seen_at_once(files, box):
    command = box.start("echo early > file; echo written; sleep 600")
    wait_until(lambda: command.poll().chunks)
    assert files.read("file") == b"early\n"


@pytest.mark.parametrize("rules", [{"read_only": ["/ref/**"]}, {"write_prefix": "out"}])
def test_the_sandboxs_rules_bind_file_operations(ws, rules):
    ws.write("ref/law", "fixed")
    with ws.sandbox(**rules) as box:
        files = SandboxFiles(box)
        files.write("out/draft", b"free")
        for attempt in (
            lambda: files.write("ref/law", b"changed"),
            lambda: files.delete("ref/law"),
            lambda: files.mkdir("ref/new"),
            lambda: files.copy("out/draft", "ref/law"),
            lambda: files.move("out/draft", "ref/law"),
        ):
            with pytest.raises(PermissionError):
                attempt()
    assert (ws.read("ref/law"), ws.read("out/draft")) == (b"fixed", b"free")


def test_a_sandbox_of_subtrees_cannot_read_the_rest(ws):
    ws.write("mine/a", "mine")
    ws.write("other/b", "other")
    with ws.sandbox(subtrees=["mine"]) as box:
        assert SandboxFiles(box).read("mine/a") == b"mine"
        with pytest.raises(FileNotFoundError):
            SandboxFiles(box).read("other/b")
