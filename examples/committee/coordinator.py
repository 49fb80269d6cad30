"""Hands out jobs, checks their results, and bans a worker that floods the logs.

Run by itself, it gives the workers whose IDs are in COMMITTEE a job every JOB_PAUSE seconds.
"""
from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter

import muster
from worker import PRIVATE_BYTES, PUBLIC_BYTES, combine, make_share

# An honest worker logs a few dozen bytes for each job.
MAX_LOG_BYTES_A_MINUTE = 100_000


def announce(node: muster.Client, job: int, members: list[str]) -> None:
    node.publish("jobs", json.dumps({"job": job, "members": members}), key=f"job {job}")


def collect(node: muster.Client, job: int, members: list[str]) -> None:
    """Waits for each member's result, and fails unless all are right."""
    public = [make_share(job, member, PUBLIC_BYTES) for member in members]
    waiting = set(members)
    for message in node.read("results", on_gap=print):
        report = json.loads(message.data)
        if report["job"] != job or message.sender not in waiting:
            continue
        before = members[members.index(message.sender) - 1]
        if report["result"] != combine([make_share(job, before, PRIVATE_BYTES), *public]):
            raise ValueError(f"{message.sender} has a wrong result for job {job}")
        waiting.remove(message.sender)
        if not waiting:
            break
    node.set_value("last-job", str(job))


def guard(logs: muster.Subscription, ban: list[str]) -> None:
    """Reads the logs until they are closed, and runs the ban command on a member that sends too much."""
    sent: Counter[str] = Counter()
    banned = set()
    minute = time.monotonic() // 60
    for message in logs:
        if time.monotonic() // 60 != minute:
            minute = time.monotonic() // 60
            sent.clear()
        sent[message.sender] += len(message.data)
        if sent[message.sender] > MAX_LOG_BYTES_A_MINUTE and message.sender not in banned:
            subprocess.run([*ban, message.sender], check=True)
            banned.add(message.sender)


def end_with_the_thread(failure: threading.ExceptHookArgs) -> None:
    """A coordinator whose guard has died must not run on as if it had one."""
    traceback.print_exception(failure.exc_type, failure.exc_value, failure.exc_traceback)
    os._exit(1)


def main() -> None:
    node = muster.Client()
    node.wait_ready()
    ban = ["muster", "ban", "--purge", "--authority-key", os.environ["AUTHORITY_KEY_FILE"]]
    threading.excepthook = end_with_the_thread
    logs = node.read("logs", from_now=True, on_gap=print)
    threading.Thread(target=guard, args=(logs, ban), daemon=True).start()

    committee = os.environ["COMMITTEE"].split(",")
    while True:
        job = int(node.get_value("last-job") or 0) + 1
        announce(node, job, committee)
        collect(node, job, committee)
        print(f"job {job}: all {len(committee)} results are right", file=sys.stderr)
        time.sleep(float(os.environ.get("JOB_PAUSE", "300")))


if __name__ == "__main__":
    main()
