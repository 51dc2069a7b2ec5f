"""Random work in the sandbox races with random updates. In the end both sides hold the same tree."""

import ast
import os
import random

import pytest

from tests.guest.box import deletion, directory, file, summary, symlink

WORKER = """
import os, random, select, shutil, sys
chance = random.Random(sys.argv[1])
def path(): return '/'.join(chance.choices('abc', k=chance.randint(1, 3)))
def write(mode):
    with open(path(), mode) as file: file.write(chance.randbytes(3))
steps = [
    lambda: write('wb'), lambda: write('ab'), lambda: write('r+b'), lambda: os.makedirs(path()),
    lambda: os.rename(path(), path()), lambda: os.unlink(path()), lambda: shutil.rmtree(path()),
    lambda: os.symlink(chance.choice('abc'), path()), lambda: os.link(path(), path(), follow_symlinks=False),
]
print('ready', flush=True)
while not select.select([0], [], [], chance.choice([0, 0, 0, .001]))[0]:
    try: chance.choice(steps)()
    except OSError: pass
"""
DUMP = """
import os
found = {}
for parent, directories, files in os.walk('.'):
    for path in (os.path.join(parent, name)[2:] for name in directories + files):
        if os.path.islink(path): found[path] = ('link', os.readlink(path).encode())
        else: found[path] = 'dir' if os.path.isdir(path) else open(path, 'rb').read()
print(found)
"""


def apply(model, path, value):
    if value != "dir":
        for beneath in [other for other in model if other.startswith(path + "/")]:
            del model[beneath]
    if value is None:
        model.pop(path, None)
    else:
        assert "/" not in path or model.get(os.path.dirname(path)) == "dir", f"{path} came without its parent"
        model[path] = value


def incoming(path, value):
    if value is None:
        return deletion(path)
    if isinstance(value, tuple):
        return symlink(path, value[1])
    return directory(path) if value == "dir" else file(path, value)


async def cycle(box, model, chance=None):
    collected = await box.collect(thorough=chance is None)
    for path, value in summary(collected.changes).items():
        apply(model, path, value)
    before = dict(model)
    for _ in range(chance.randint(0, 3) if chance else 0):
        parent = chance.choice(["", *(path + "/" for path, value in model.items() if value == "dir")])
        apply(
            model,
            parent + chance.choice("abc"),
            chance.choice([None, "dir", chance.randbytes(3), ("link", b"a")]),
        )
    touched = sorted(path for path in before.keys() | model.keys() if before.get(path) != model.get(path))
    await box.put(*(incoming(path, model.get(path)) for path in touched), acknowledged=collected.batch.number)


@pytest.mark.parametrize("watches", [None, 2])
async def test_both_sides_converge(new_box, watches):
    box = await new_box({"max_watched_directories": watches})
    model = {}
    for seed in range(6):
        chance = random.Random(seed)
        exec_id = await box.start(["python3", "-Ic", WORKER, str(seed)], keep_stdin_open=True)
        await box.output_until(exec_id, b"ready")
        for _ in range(20):
            await cycle(box, model, chance)
        await box.guest.write_stdin(exec_id, 0, b"", eof=True)
        assert (await box.finish(exec_id)).result.exit_code == 0
        await cycle(box, model)
        assert ast.literal_eval(await box.sh(["python3", "-Ic", DUMP])) == model, seed
