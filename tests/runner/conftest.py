import pytest


@pytest.fixture
def ws(client, name):
    return client.workspace(name)


@pytest.fixture
def converse(ws):
    """Makes conversations on the test's workspace. They are deleted afterwards, with their sandboxes."""
    made = []

    def converse(**options):
        made.append(ws.conversation(**options))
        return made[-1]

    yield converse
    for conversation in made:
        conversation.delete()


@pytest.fixture
def conversation(converse):
    return converse()
