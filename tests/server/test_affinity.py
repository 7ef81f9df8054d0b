from orchestra import Request
from orchestra.server.jobs import BackendJob
from orchestra.server.scale.affinity import affinity_key


def key(*texts, **options):
    messages = [{"role": "user", "content": text} for text in texts]
    return affinity_key(BackendJob(name="chat", request=Request(messages=messages), **options))


def test_a_growing_conversation_keeps_its_key():
    assert key("a" * 2000) == key("a" * 2000, "more") != key("b" * 2000)


def test_short_prompts_are_spread_unless_the_client_gives_a_key():
    assert key("Hello") is None
    assert key("a", affinity="session") == key("b" * 2000, affinity="session") is not None
