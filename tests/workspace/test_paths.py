import pytest

from moorage_server.workspace.globs import Glob
from moorage_server.workspace.paths import parse_path, show_path
from moorage_server.workspace.rules import PathRules
from tests.workspace.harness import refused


@pytest.mark.parametrize(
    ("given", "parsed"),
    [
        ("a/b", b"a/b"),
        ("/workspace/a//b/", b"a/b"),
        ("./a/./b", b"a/b"),
        ("workspace/a", b"workspace/a"),
        ("...", b"..."),
        ("a\\b *", b"a\\b *"),
        (b"\xff", b"\xff"),
        *((root, b"") for root in ("", ".", "/", "/workspace", "/workspace/")),
    ],
)
def test_a_path_has_one_form(given, parsed):
    assert parse_path(given) == parsed


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("a/../b", "'..'"),
        ("/workspace/..", "'..'"),
        ("a\0", "NUL"),
        ("\u00e9" * 128, "255 bytes"),
        ("a/" * 2049, "4096 bytes"),
        ("/etc/passwd", "outside /workspace"),
        ("/workspace2/a", "outside /workspace"),
        ("\ud800", "Unicode"),
    ],
    ids=range(8),
)
def test_a_bad_path_is_refused_by_name(given, cause):
    with refused("INVALID_PATH") as caught:
        parse_path(given)
    assert cause in caught.value.message and len(caught.value.message) < 500


def test_a_path_is_shown_on_one_line():
    assert show_path("th\u00e9\n\x1b[0m".encode() + b"\xff") == "th\u00e9\\n\\x1b[0m\\xff"


@pytest.mark.parametrize(
    "pattern",
    [
        "/**",
        "/a",
        "/a/*",
        "a/**",
        "/a//b/**",
        "/./**",
        "/a/../**",
        "/a*/**",
        "/a?/**",
        "/a\\b/**",
        "/a\n/**",
        "/a/**\n",
    ],
)
def test_a_read_only_pattern_has_one_shape(pattern):
    with refused("INVALID_PATH_RULE"):
        PathRules.parse([pattern])


def test_rules_name_their_directories_and_survive_json():
    rules = PathRules.parse(["/out/ref/x/**", "/out/ref/**"], "/workspace/out/")
    assert (rules.subtrees, rules.directories) == ((b"out/ref",), (b"out", b"out/ref"))
    assert [rules.allows(path) for path in (b"out/ref", b"out/reference", b"outer")] == [False, True, False]
    assert PathRules.from_json(rules.to_json()) == rules


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("*.py", ["a.py", ".b.py", "\n.py"], ["d/a.py", "a.pyc"]),
        ("**/*.py", ["a.py", "d/e/a.py"], ["a.py/b"]),
        ("a/**/b", ["a/b", "a/x/y/b"], ["ab", "a/b/c"]),
        ("a/**", ["a/b", "a/b/c"], ["a"]),
        ("?.{js,t{s,sx}}", ["\u00e9.js", "a.tsx"], ["ab.js", "a.t"]),
        ("[[]id]/[!a]", ["[id]/b"], ["i/b", "[id]/a"]),
        ("*a" * 40 + "b", [], ["a" * 255]),
    ],
    ids=range(7),
)
def test_globs(pattern, matching, others):
    glob = Glob(pattern)
    assert [path for path in matching + others if glob.matches(path.encode())] == matching
    assert all(path.encode().startswith(glob.prefix) for path in matching)
