import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from conftest import eventually

import muster


def texts(client, topic, **options):
    return [message.text for message in client.read(topic, until_end=True, **options)]


def test_any_bytes_arrive_at_another_node(start):
    a, b = start().client, start().client
    bodies = [b"", b"\xff\n\x00", "é".encode(), b"x" * (1 << 20)]
    receipt = a.publish_batch("t", bodies)
    messages = list(b.read("t", until_end=True))
    assert [message.data for message in messages] == bodies
    assert (messages[-1].sender, messages[-1].seq) == (a.status().id, receipt.seq)
    assert abs(messages[0].time - datetime.now().astimezone()) < timedelta(minutes=1)


def test_where_reading_starts(start):
    node = start().client
    node.publish("t", "1")
    between = datetime.now()
    from_now = node.read("t", from_now=True)
    node.publish_batch("t", ["2", "3"])
    assert texts(node, "t", since=between) == ["2", "3"]
    assert texts(node, "t", since="5m") == texts(node, "t", since=300) == ["1", "2", "3"]
    assert texts(node, "t", last=1) == texts(node, "t", after=next(from_now).cursor) == ["3"]


def test_a_publish_whose_answer_is_lost_is_not_repeated(start, proxy):
    through = proxy(start())
    through.client.publish("t", "1")
    through.cuts += [0, 3, 11, 20, 150]
    through.client.publish("t", "2")
    assert through.cuts == []
    through.client.publish("t", "3", key="é")
    through.client.publish("t", "3", key="é")
    through.client.publish("t", "4", key="%C3%A9")
    assert texts(through.client, "t") == ["1", "2", "3", "4"]


def test_a_plain_topic_is_not_sent_to_twice(start, proxy):
    through = proxy(start("--plain-topic", "t"))
    through.client.publish("t", "1")
    through.cuts.append(0)
    with pytest.raises(muster.Unavailable):
        through.client.publish("t", "2")


@pytest.mark.parametrize("reader", [None, "r"])
def test_kills_of_the_node_lose_and_repeat_nothing(start, reader):
    node = start()
    wanted = [str(i) for i in range(300)]
    got = []
    with ThreadPoolExecutor() as pool:
        publishing = pool.submit(lambda: [node.client.publish("t", text) for text in wanted])
        for message in node.client.read("t", reader=reader, timeout=30):
            got.append(message.text)
            if len(got) == len(wanted):
                break
            if len(got) % 100 == 10:
                node.restart()
        publishing.result()
    assert got == texts(node.client, "t") == wanted


def test_a_stream_that_breaks_within_a_line_resumes(start, proxy):
    node = start()
    wanted = [str(i) * 100 for i in range(100)]
    node.client.publish_batch("t", wanted)
    through = proxy(node)
    through.cuts += [1000, 5000, 777]
    assert texts(through.client, "t", last=99) == wanted[1:]
    assert through.cuts == []


def test_a_message_is_handled_once_the_next_is_asked_for(start):
    node = start().client
    node.publish_batch("jobs.1", ["1", "2", "3"])
    for message in node.read("jobs.*", reader="r"):
        if message.text == "2":
            break
    assert [(reader.topic, reader.lag) for reader in node.readers()] == [("jobs.1", 2)]

    with node.read("jobs.*", reader="r") as jobs:
        assert next(jobs).text == "2"
        jobs.commit()
    assert texts(node, "jobs.*", reader="r") == ["3"]
    assert texts(node, "jobs.*", reader="r") == []
    node.set_reader("r", "jobs.1")
    assert len(texts(node, "jobs.*", reader="r")) == 3
    node.remove_reader("r")
    with pytest.raises(muster.NotFound):
        node.remove_reader("r")


def test_a_second_program_takes_a_reader_over(start):
    node = start().client
    older = node.read("t", reader="r")
    node.read("t", reader="r")
    with pytest.raises(muster.ReaderTaken):
        next(older)


def test_a_replaced_program_neither_commits_nor_takes_the_name_back(start):
    node = start().client
    node.publish_batch("t", ["1", "2", "3"])
    slow, waiting = node.read("t", reader="r"), node.read("u", reader="r", timeout=0.01)
    next(slow)
    with pytest.raises(TimeoutError):
        next(waiting)
    assert len(texts(node, "t", reader="r") + texts(node, "u", reader="r")) == 3
    with pytest.raises(muster.ReaderTaken):
        slow.commit()
    with pytest.raises(muster.ReaderTaken):
        next(waiting)
    assert [reader.lag for reader in node.readers()] == [0, 0]


def test_a_gap_is_never_passed_in_silence(start):
    node = start("--retain-bytes", "64KiB").client
    cursor = node.read("t").cursor
    for _ in range(50):
        node.publish("t", "x" * 10_000)
    # Retention may still be at work, so any of these reads can meet a further gap.
    eventually(lambda: next(node.read("t", on_gap=lambda gap: None)).seq > 1)
    with pytest.raises(muster.GapError) as raised:
        texts(node, "t", after=cursor)
    assert raised.value.gap.first == 1
    gaps = []
    kept = texts(node, "t", after=cursor, on_gap=gaps.append)
    assert len(kept) + sum(gap.last - gap.first + 1 for gap in gaps) == 50


def test_a_wait_can_time_out_or_be_ended(start):
    node = start().client
    messages = node.read("t", timeout=0.05)
    with pytest.raises(TimeoutError):
        next(messages)
    node.publish("t", "1")

    def has_arrived():
        # On a busy machine this wait can time out too, and that must lose nothing.
        with suppress(TimeoutError):
            return next(messages).text == "1"

    eventually(has_arrived)

    endless = node.read("t", from_now=True)
    threading.Timer(0.05, endless.close).start()
    assert list(endless) == []


def test_refusals_have_a_kind_and_a_cause(start):
    node = start("--topic-rule", "small:publisher-bytes=1KiB").client
    for kind, cause, attempt in [
        (muster.Invalid, "topic name", lambda: node.publish("a b", "")),
        (muster.Invalid, "limit", lambda: node.publish("t", b"x" * (20 << 20))),
        (muster.QuotaExceeded, "publisher-bytes", lambda: node.publish("small", "x" * 2000)),
        (muster.Unconfirmed, "0 of", lambda: node.publish("t", "", acks=1, timeout=0.01)),
        (muster.Invalid, "named reader", lambda: node.read("t.*")),
        (ValueError, "seconds ago", lambda: node.read("t", since=datetime.now().timestamp())),
        (ValueError, "key", lambda: node.publish("t", "", key=0)),
        (TypeError, "bytes-like", lambda: node.publish("t", 5)),
        (TypeError, "list of messages", lambda: node.publish_batch("t", "abc")),
    ]:
        with pytest.raises(kind, match=cause):
            attempt()
