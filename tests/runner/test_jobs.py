from moorage_server.runner import jobs
from moorage_server.runner.jobs import JobKind, Jobs
from moorage_server.tasks import owned
from tests.support.waiting import eventually


async def test_a_server_is_not_idle_while_work_waits_for_its_retry(database):
    now = [0.0]
    await database.write(lambda session: jobs.schedule(session, JobKind.TURN, "later", 10**12))
    driver = Jobs(database, "replica", {JobKind.TURN: None}, lambda: now[0])

    async def idle():
        now[0] += 1000
        return driver.quiet_seconds > 0

    async def busy():
        return not await idle()

    async with owned(driver.run()):
        await eventually(busy, "the job to be seen")
        await database.write(lambda session: jobs.unschedule(session, JobKind.TURN, "later"))
        await eventually(idle, "the job to be gone")
