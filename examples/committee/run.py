#!/usr/bin/env python3
"""Runs a committee on this machine, makes trouble for it, and checks that its results are right.

It needs `muster` on the path, and the Python client. README.md has the steps.
"""
from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import muster

sys.dont_write_bytecode = True  # the imports below must leave no folder behind
import coordinator  # noqa: E402
from invite import WORKERS, invite_all  # noqa: E402

HERE = Path(__file__).resolve().parent
LIMIT_SECONDS = 55
BEGAN = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - BEGAN:4.1f}s  {text}", flush=True)


def check(holds: bool, claim: str) -> None:
    if not holds:
        raise AssertionError(f"it is not true that {claim}")
    say(claim)


def free_addresses(count: int) -> list[str]:
    """Returns ports below those that the system hands out, so that none is taken while its node is down."""
    addresses: list[str] = []
    port = 10_000 + os.getpid() % 1000 * 20
    while len(addresses) < count:
        port += 1
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            with socket.socket(type=socket.SOCK_DGRAM) as udp:
                udp.bind(("127.0.0.1", port))
            addresses.append(f"127.0.0.1:{port}")
    return addresses


class Member:
    """A node, and for a worker the program beside it."""

    def __init__(self, folder: Path, name: str, id: str, listen: str, api: str) -> None:
        self.name = name
        self.id = id
        self.log = folder / f"{name}.log"
        self.processes: list[subprocess.Popen[bytes]] = []
        token = folder / f"keys/{name}.token"
        self.client = muster.Client(api, token_file=token)
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("MUSTER_")}
        self.environment.update(MUSTER_API=api, MUSTER_API_TOKEN_FILE=str(token))
        self.node_command = [
            "muster", "run", "--config", str(HERE / "node.yml"), "--name", name, "--listen", listen,
            "--data-dir", str(folder / name), "--key-file", str(folder / f"keys/{name}.key"),
            "--invite-file", str(folder / f"keys/{name}.invite"),
        ]

    def start(self) -> None:
        if self.name in WORKERS:
            self.spawn(self.node_command)
            self.spawn([sys.executable, str(HERE / "worker.py")])
        else:
            self.spawn([*self.node_command, "--topic", "jobs,results,logs"])

    def spawn(self, command: list[str]) -> None:
        with self.log.open("ab") as log:
            self.processes.append(subprocess.Popen(command, env=self.environment, stdout=log, stderr=log))

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        self.processes.clear()


def await_log(node: muster.Client, member: Member, text: str) -> None:
    next(line for line in node.read("logs") if (line.sender, line.text) == (member.id, text))


def wait_until(holds: Callable[[], bool]) -> None:
    while not holds():
        time.sleep(0.05)


def flood(member: Member) -> None:
    with suppress(muster.QuotaExceeded):
        while True:
            member.client.publish("logs", "x" * 10_000)


def play(boss: Member, workers: list[Member], authority: Path, cleanup: ExitStack) -> None:
    node = boss.client
    _, unlucky, flooder, late = workers
    for member in [boss, *workers[:3]]:
        member.start()
    node.wait_ready()
    ban = ["muster", "ban", "--purge", "--authority-key", str(authority), "--api", boss.environment["MUSTER_API"]]
    ban += ["--api-token-file", boss.environment["MUSTER_API_TOKEN_FILE"]]
    logs = node.read("logs")
    guard = threading.Thread(target=coordinator.guard, args=(logs, ban))
    guard.start()
    cleanup.callback(guard.join)
    cleanup.callback(logs.close)
    say("the coordinator has invited four workers; three have started")

    early = [member.id for member in workers[:3]]
    coordinator.announce(node, 1, early)
    coordinator.collect(node, 1, early)
    say("job 1: each of the three sent 25 MB to the next and 3 MB to all; their results are right")

    everyone = [member.id for member in workers]
    coordinator.announce(node, 2, everyone)
    await_log(node, unlucky, "began job 2")
    unlucky.kill()
    say(f"job 2: {unlucky.name} and its node are killed midway")
    late.start()
    await_log(node, late, "sent the shares of job 2")
    say(f"job 2: {late.name} has joined late, and sent its shares")
    unlucky.start()
    coordinator.collect(node, 2, everyone)
    say(f"job 2: {unlucky.name} is back, and all four results are right")
    check(len(list(node.read("results", until_end=True))) == 7, "no result came twice")
    late_log = [line.text for line in node.read("logs", until_end=True) if line.sender == late.id]
    check(not any("job 1" in line for line in late_log), f"{late.name} read only the last job")

    flood(flooder)
    say(f"{flooder.name} has flooded the logs, up to its quota")
    loyal = [member for member in workers if member is not flooder]
    for member in [boss, *loyal]:
        wait_until(lambda: flooder.id not in [each.id for each in member.client.members()])
    senders = {line.sender for line in node.read("logs", until_end=True)}
    check(senders == {member.id for member in loyal}, f"{flooder.name} is banned, and only its logs are gone")

    coordinator.announce(node, 3, [member.id for member in loyal])
    coordinator.collect(node, 3, [member.id for member in loyal])
    say("job 3: the other three go on, and their results are right")


def give_up(signal_number: int, _: object) -> None:
    sys.exit(f"it did not end within {LIMIT_SECONDS} s" if signal_number == signal.SIGALRM else "it was interrupted")


def main() -> None:
    if shutil.which("muster") is None:
        sys.exit("there is no `muster` on the path; in a checkout, run `go install ./cmd/muster`")
    for each in [signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGHUP]:
        signal.signal(each, give_up)
    signal.alarm(LIMIT_SECONDS)

    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="muster-committee-")))
        addresses = free_addresses(10)
        ids = invite_all(folder / "keys", seeds=addresses[:1])
        members = [Member(folder, name, ids[name], addresses[i], addresses[5 + i]) for i, name in enumerate(ids)]
        for member in members:
            cleanup.callback(member.kill)
        try:
            play(members[0], members[1:], folder / "keys/authority.key", cleanup)
        except BaseException:
            for log in sorted(folder.glob("*.log")):
                print(f"--- the end of {log.name}\n{log.read_text(errors='replace')[-1500:]}", file=sys.stderr)
            raise
        finally:
            signal.alarm(0)
    say("all is well")


if __name__ == "__main__":
    main()
