"""One member of the committee. It talks only to the node beside it, at MUSTER_API.

It can be killed at any moment, and so can its node. It then gets its unfinished job again. Its shares
come out the same and each publish has a key, so nothing is sent twice.
"""
from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable

import muster

PRIVATE_BYTES = 25_000_000
PUBLIC_BYTES = 3_000_000


def make_share(job: int, member: str, size: int) -> bytes:
    """Stands in for the cryptography of a real committee."""
    return hashlib.shake_128(f"{job} {member} {size}".encode()).digest(size)


def combine(shares: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for share in shares:
        digest.update(share)
    return digest.hexdigest()


def work(node: muster.Client, me: str, job: int, members: list[str]) -> None:
    place = members.index(me)
    before, after = members[place - 1], members[(place + 1) % len(members)]

    node.publish("logs", f"began job {job}")
    private = node.put_document(make_share(job, me, PRIVATE_BYTES), only_for=[after], keep_for="1h")
    public = node.put_document(make_share(job, me, PUBLIC_BYTES), only_for=members, keep_for="1h")
    node.publish(f"shares.{job}", json.dumps({"private": private.hash, "public": public.hash}), key="shares")
    node.publish("logs", f"sent the shares of job {job}")

    offers = {}
    for message in node.read(f"shares.{job}"):
        offers[message.sender] = json.loads(message.data)
        if offers.keys() >= set(members):
            break
    hashes = [offers[before]["private"], *(offers[member]["public"] for member in members)]
    result = combine(map(node.get_document, hashes))
    node.publish("results", json.dumps({"job": job, "result": result}), key=f"job {job}")
    node.publish("logs", f"finished job {job}")


def main() -> None:
    node = muster.Client()
    me = node.wait_ready().id
    # A worker that is new starts with the last job. After that, the node keeps its place.
    for message in node.read("jobs", reader="worker", last=1):
        order = json.loads(message.data)
        if me in order["members"]:
            work(node, me, order["job"], order["members"])
        else:
            node.publish("logs", f"has no part in job {order['job']}")


if __name__ == "__main__":
    main()
