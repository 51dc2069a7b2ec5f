"""Two replicas commit, fork, read and delete while both expire, collect, compact and mirror without pause."""

import asyncio
import contextlib
import random

from sqlmodel import delete

from moorage_server.db.tables.workspace import ChoreRow
from moorage_server.errors import Failure
from moorage_server.workspace.settings import WorkspaceSettings
from moorage_server.workspace.workspaces import Workspaces
from tests.workspace.harness import ALICE, catch_up, noise, tree

STEPS = 12
RECURRING = [noise(200, seed) for seed in range(6)]  # so that commits reuse what is being collected


async def test_nothing_that_was_acknowledged_is_lost(backend, database, replica, empty_database):
    eager = WorkspaceSettings(
        store=backend.store, retention_seconds=0, collection_grace_seconds=0, collection_interval_seconds=0.05
    )
    replicas = [Workspaces(database, eager) for _ in range(2)]
    for each in replicas:
        await each.open()
    await replicas[0].create(ALICE, "origin")

    async def work(seed):
        rng, name, model = random.Random(seed), "origin", {}
        for step in range(STEPS):
            workspaces = rng.choice(replicas)
            if step % 4 == 0:
                await workspaces.fork(ALICE, name, f"w{seed}-{step}")
                if step:
                    await workspaces.delete(ALICE, name)
                name = f"w{seed}-{step}"
            ws, path, data = await workspaces.get(ALICE, name), rng.choice("ab"), rng.choice(RECURRING)
            while model.get(path) != data:
                try:
                    await ws.write(path, data)
                    model[path] = data
                except Failure as failure:
                    assert failure.reason == "CONTENT_COLLECTED"  # there is no grace period
            assert await tree(ws) == model
        return name, model

    running = [asyncio.create_task(each.run()) for each in replicas]
    try:
        models = dict(await asyncio.gather(*map(work, range(3))))
    finally:
        for task, each in zip(running, replicas, strict=True):
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            await each.close()

    await database.write(lambda session: session.exec(delete(ChoreRow)))  # as when the claims expire
    survivor = await replica()
    await catch_up(survivor)
    assert (await survivor.check()).problems == []
    for name, model in models.items():
        assert {path: backend.read_object(f"default/{name}/files/{path}") for path in model} == model
    rebuilt = await replica(await empty_database())
    assert (await rebuilt.recover()).complete
    assert {name: await tree(await rebuilt.get(ALICE, name)) for name in models} == models
