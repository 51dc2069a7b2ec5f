import pytest
from deepagents import create_deep_agent
from langchain_tests.integration_tests.sandboxes import SandboxIntegrationTests

from moorage.adapters.deepagents import MoorageSandbox, moorage_backend


def contradicts_the_protocol(test, reason):
    @pytest.mark.xfail(reason=f"deepagents' BackendProtocol says that {reason}", raises=AssertionError)
    def expected_to_fail(self, sandbox_backend, sandbox_test_root):
        test(self, sandbox_backend, sandbox_test_root)

    return expected_to_fail


def wants_relative_paths(test):
    return contradicts_the_protocol(test, "glob gives absolute paths, on which its deny rules depend")


class TestConformance(SandboxIntegrationTests):
    sandbox_root_dir = "/workspace"

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, embedded_server):
        with embedded_server.client() as client, client.workspace("deepagents-suite").sandbox() as box:
            # The suite calls `python`, and Debian has only `python3`.
            linked = box.run('mkdir -p ~/.local/bin && ln -s "$(command -v python3)" ~/.local/bin/python')
            assert linked.exit_code == 0, linked.stderr
            yield MoorageSandbox(box)

    # The suite's own is of a form that pytest has deprecated.
    @pytest.fixture
    def sandbox_backend(self, sandbox):
        return sandbox

    suite = SandboxIntegrationTests
    test_glob = wants_relative_paths(suite.test_glob)
    test_glob_basic_pattern = wants_relative_paths(suite.test_glob_basic_pattern)
    test_glob_hidden_files_explicitly = wants_relative_paths(suite.test_glob_hidden_files_explicitly)
    test_glob_with_character_class = wants_relative_paths(suite.test_glob_with_character_class)
    test_glob_with_question_mark = wants_relative_paths(suite.test_glob_with_question_mark)
    test_glob_with_directories = contradicts_the_protocol(
        suite.test_glob_with_directories, "glob never gives directories"
    )
    test_write_existing_file_fails = contradicts_the_protocol(
        suite.test_write_existing_file_fails, "write overwrites"
    )


TREE = {
    "top.py": b"needle\n",
    ".env": b"needle\n",
    "src/file1.py": b"one\r\ntwo needle\r\n\r\nfour",
    "src/deep/file2.txt": "é needle\n".encode() * 5,
    ".git/config": b"needle\n",
    "wide.txt": (b"x" * 999 + b"\n") * 700,
    "chart.PNG": b"plain bytes",
    "latin.txt": b"caf\xe9\n",
}


def test_the_api_answers_as_deepagents_own_scripts_do(box):
    """The same tree in /workspace and in /tmp, where the scripts serve it."""
    backend = MoorageSandbox(box)

    def answers(top):
        backend.upload_files([(f"{top}/{name}", data) for name, data in TREE.items()])
        pages = [("src/file1.py", 0, 9), ("src/file1.py", 1, 2), ("src/file1.py", 4, 1), ("top.py", 0, 0)]
        pages += [("chart.PNG", 0, 9), ("latin.txt", 0, 9), ("absent", 0, 9)]
        for name, offset, limit in pages:
            yield backend.read(f"{top}/{name}", offset, limit)
        cut = backend.read(f"{top}/wide.txt")
        yield cut.file_data, cut.next_offset
        for pattern in ("*", "*.py", "/*.py", ".*", "src/**/file[2-3].???", "**/*.{py,txt}"):
            yield sorted(match["path"] for match in backend.glob(pattern, top).matches)
        for glob in (None, "*.py", "src/**/*.txt"):
            yield sorted((hit["path"], hit["line"]) for hit in backend.grep("needle", top, glob).matches)
        capped = backend.grep("needle", f"{top}/src/deep", max_count=2)
        yield capped.matches, capped.truncated
        yield backend.edit(f"{top}/src/file1.py", "one\ntwo", "1\n2")
        yield backend.write(f"{top}/top.py", "replaced"), backend.delete(f"{top}/.env")
        yield backend.download_files([f"{top}/src/file1.py", f"{top}/top.py", f"{top}/.env"])

    by_api = [repr(answer).replace("/workspace", "/tmp") for answer in answers("/workspace/top")]
    assert box.execs() == []
    assert by_api == [repr(answer) for answer in answers("/tmp/top")]


def test_a_timeout_says_what_happened(box):
    backend = MoorageSandbox(box, timeout=1)
    assert backend.execute("echo out; echo err >&2; exit 3", timeout=60).exit_code == 3
    response = backend.execute("sleep 600")
    assert (response.exit_code, response.output) == (124, "Error: the command timed out after 1 seconds.")


@pytest.mark.parametrize("backend", ["embedded"], indirect=True)
def test_changes_over_the_quota_are_no_clean_exit_and_can_be_deleted(start_server):
    with start_server(workspace_quota_bytes=1000).client() as client, client.workspace().sandbox() as box:
        backend = MoorageSandbox(box)
        response = backend.execute("head -c 2000 /dev/zero > big")
        assert response.exit_code == 1 and "quota" in response.output
        assert [entry["path"] for entry in backend.ls("/workspace").entries] == ["/workspace/big"]
        assert backend.delete("/workspace/big").error is None
        assert backend.execute("true").exit_code == 0


def test_an_agent_reads_its_long_results_and_is_held_to_the_rules(ws, model):
    ws.write("law", "fixed")
    model.script = [
        ("execute", {"command": "seq 100000"}),
        ("read_file", {"file_path": "/home/sandbox/.deepagents/large_tool_results/toolu_1", "offset": 54320}),
        ("edit_file", {"file_path": "/workspace/law", "old_string": "fixed", "new_string": "bent"}),
    ]
    with ws.sandbox(read_only=True) as box:
        agent = create_deep_agent("anthropic:claude-sonnet-4-5", backend=moorage_backend(box))
        agent.invoke({"messages": "Count"})
    offloaded, page, refusal = model.results
    assert "/home/sandbox/.deepagents/large_tool_results/toolu_1" in offloaded and "54321" not in offloaded
    assert "54321" in page
    assert "Read-only" in refusal and ws.read("law") == b"fixed"
