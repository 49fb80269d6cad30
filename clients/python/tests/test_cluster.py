import pytest
from conftest import eventually, free_port

import muster


@pytest.fixture
def calls():
    """Serves `upper`, and keeps each request and its caller."""
    def upper(request, caller):
        server.seen.append((request, caller))
        return request.decode().upper()

    with muster.Server({"upper": upper}, port=0) as server:
        server.seen = []
        server.flags = ["--service", f"upper=http://127.0.0.1:{server.port}"]
        yield server


def test_members_and_calls(start, calls):
    a = start(*calls.flags, "--tag", "role=api").client
    b = start().client
    assert [member.name for member in b.members(tags={"role": "api"}, service="upper")] == ["node0"]
    assert b.call("upper", "tea") == b.request("node0", "upper", "tea") == b"TEA"
    assert calls.seen[0] == (b"tea", b.status().id)
    assert b.call_all("upper") == [muster.Reply(a.status().id, "node0", b"", None)]
    assert "UnicodeDecodeError" in b.call_all("upper", b"\xff")[0].error
    with pytest.raises(muster.NotFound):
        b.call("upper", tags={"role": "other"})

    b.set_tag("a/b", "c")
    eventually(lambda: a.members(tags={"a/b": "c"}))
    b.delete_tag("a/b")
    eventually(lambda: not a.members(tags={"a/b": "c"}))


def test_a_call_is_made_twice_only_if_that_is_said_to_be_safe(start, proxy, calls):
    through = proxy(start(*calls.flags))
    through.cuts.append(0)
    with pytest.raises(muster.Unavailable):
        through.client.call("upper", "once")
    through.cuts.append(0)
    assert through.client.call("upper", "twice", idempotent=True) == b"TWICE"
    assert [request for request, _ in calls.seen] == [b"once", b"twice", b"twice"]


def test_a_call_waits_for_a_node_that_is_restarting(start):
    node = start()
    node.client.call("ping")
    node.restart()
    assert node.client.call("ping", "x") == b"x"


def test_values(start):
    node = start().client
    for key in ["..", "a/b c?d#é", "a//"]:
        assert node.get_value(key) is None
        node.set_value(key, key, ttl="1h")
        assert node.get_value(key) == key.encode()
    node.delete_value("a//")
    assert [value.key for value in node.values("a")] == ["a/b c?d#é"]


def test_a_watch_tells_what_changed_while_it_was_cut_off(start):
    node = start()
    for key in ["changed", "deleted", "same"]:
        node.client.set_value(key, "1")
    watch = node.client.watch_values()
    assert [next(watch).key for _ in range(3)] == ["changed", "deleted", "same"]
    node.restart()
    node.client.set_value("changed", "2")
    node.client.delete_value("deleted")
    assert {(value.key, value.data) for value in [next(watch), next(watch)]} == {("changed", b"2"), ("deleted", None)}
    node.client.delete_value("same")
    assert next(watch).data is None


def test_the_address_and_the_token_come_from_the_environment(start, tmp_path, monkeypatch):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbf\r\nthe-token-of-the-test \r\n")
    node = start("--api-token-file", token, token="the-token-of-the-test")
    monkeypatch.setenv("MUSTER_API", f"http://{node.api}/")
    with pytest.raises(muster.Forbidden):
        muster.Client().status()
    monkeypatch.setenv("MUSTER_API_TOKEN_FILE", str(token))
    assert muster.Client().status().name == "node0"


def test_a_wrong_address_is_named(start):
    with pytest.raises(muster.Unavailable, match="no node answers"):
        muster.Client(f"127.0.0.1:{free_port()}", patience=0.05).status()
    with pytest.raises(muster.Error, match="--listen"):
        muster.Client(start().listen).status()
    with pytest.raises(muster.Invalid, match="host:port"):
        muster.Client("localhost:http")
