"""What a turn costs the server, beside a scripted model that answers at once."""

import time

from tests.benchmarks.measure import Row, cpu_seconds, seconds
from tests.runner.scripted_model import Say, ScriptedModel
from tests.support.waiting import wait_until

HISTORY, MEASURED = 300, 30
PROVIDERS = ("openai", "openai-responses", "anthropic", "google")


def turn_cost(rig):
    with ScriptedModel() as model:
        for provider in PROVIDERS:
            with rig.local(models={"m": model.settings(provider)}) as (client, server):
                yield from _rows(provider, model, client, lambda: cpu_seconds(server.process.pid))


def _rows(provider, model, client, cpu):
    script = model.script()
    script.screen = lambda _: script.requests.clear() or Say("That is done, and the tests pass.")
    conversation = client.workspace().conversation(model="m", instructions=script.instructions)

    def turn():
        assert conversation.start_turn("Change the next thing, please.").wait().status.state == "completed"

    def is_idle():
        before = cpu()
        time.sleep(0.5)
        return cpu() - before < 0.02

    wait_until(is_idle, "the SDK to load")
    yield Row(f"The first turn, as `{provider}`", [seconds(turn)], 0.5)
    # One turn's cost runs to the start of the next, so that what follows its end counts too.
    costs = []
    for _ in range(HISTORY + MEASURED):
        before = cpu()
        turn()
        costs.append(cpu() - before)
    yield Row(f"A turn's CPU, as `{provider}`: at first", costs[:MEASURED], 0.04)
    yield Row(f"A turn's CPU, as `{provider}`: after {HISTORY} turns", costs[-MEASURED:], 0.04)
