"""Machines outlive servers, so tests look for them, and end them, through the provider."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

from moorage_server.db.database import Database
from moorage_server.db.migrate import migrate
from moorage_server.providers.local import LocalProvider
from moorage_server.providers.settings import ProviderSettings


@contextlib.asynccontextmanager
async def provider_of(backend):
    database = Database(backend.database)
    try:
        installation = await database.write(migrate)
    finally:
        await database.close()
    provider = LocalProvider(ProviderSettings(), installation)
    await provider.open()
    try:
        yield provider
    finally:
        await provider.close()


def with_provider(backend, work):
    async def run():
        async with provider_of(backend) as provider:
            return await work(provider)

    with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running a loop
        return thread.submit(asyncio.run, run()).result()


def list_machines(backend):
    return with_provider(backend, lambda provider: provider.list())


def stop_machines(backend):
    async def stop_all(provider):
        for machine_id in await provider.list():
            await provider.stop(machine_id)

    with_provider(backend, stop_all)
