"""A real tree, git and a virtual environment, across sandboxes."""

SET_UP = r"""
set -e
stdlib=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
tar -C "$stdlib" --exclude=__pycache__ --exclude='*-packages' --exclude='config-*' --exclude=test -cf /tmp/lib.tar .
mkdir lib && tar -C lib -xf /tmp/lib.tar
git config --global user.name Tester && git config --global user.email tester@example.org
git init -q && ln -s lib/os.py link && echo .venv > .gitignore && git add -A && git commit -qm 'Add the library'
python3 -m venv .venv
"""


def test_git_and_a_venv_survive_a_new_sandbox(ws):
    with ws.sandbox() as first:
        made = first.run(SET_UP)
        assert made.exit_code == 0, made.stderr
        assert len(made.changes) > 1500
    with ws.sandbox() as second:
        checked = second.run(
            "git status --porcelain && git fsck --strict && readlink link && git log --format=%s"
        )
        assert (checked.exit_code, checked.stdout) == (0, b"lib/os.py\nAdd the library\n"), checked.stderr
        assert b"/workspace/.venv/" in second.run(".venv/bin/pip --version").stdout
