"""Real nodes on loopback, from the `muster` on the path."""
import contextlib
import signal
import socket
import subprocess
import threading
import time

import pytest

import muster


@pytest.fixture(autouse=True)
def time_limit():
    """The client waits for ever on a quiet stream, so a test that misses a line would hang."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test is still waiting after two minutes"))
    signal.alarm(120)
    yield
    signal.alarm(0)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline, "it did not come true"
        time.sleep(0.02)


class Node:
    def __init__(self, folder, name, host, args):
        # Each has an address of its own, so no outgoing connection can take its port while it is down.
        self.listen = f"{host}:{free_port()}"
        self.api = f"{host}:{free_port()}"
        self.command = [
            "muster", "run", "--name", name, "--data-dir", folder / name, "--secret-file", folder / "secret",
            "--listen", self.listen, "--api", self.api, *args,
        ]
        self.client = muster.Client(self.api)

    def start(self):
        self.process = subprocess.Popen(self.command)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()


@pytest.fixture
def start(tmp_path):
    (tmp_path / "secret").write_text("the secret of the Python tests")
    nodes = []

    def start(*args, token=None):
        seeds = ["--seed", nodes[0].listen] if nodes else []
        node = Node(tmp_path, f"node{len(nodes)}", f"127.0.9.{len(nodes) + 1}", [*seeds, *args])
        nodes.append(node)
        node.start()
        muster.Client(node.api, token=token).wait_ready()
        return node

    yield start
    for node in nodes:
        node.kill()


class Proxy:
    """Passes bytes on to a node, and cuts the connection when it is told to."""

    def __init__(self, node):
        host, port = node.api.split(":")
        self.target = host, int(port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.client = muster.Client(f"127.0.0.1:{self.listener.getsockname()[1]}")
        # Each connection in turn is cut once so many more bytes of replies have passed.
        self.cuts = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                far = socket.create_connection(self.target)
                threading.Thread(target=self.copy, args=(near, far, []), daemon=True).start()
                threading.Thread(target=self.copy, args=(far, near, self.cuts), daemon=True).start()

    def copy(self, source, sink, cuts):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if cuts and cuts[0] < len(data):
                    sink.sendall(data[:cuts.pop(0)])
                    break
                if cuts:
                    cuts[0] -= len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy():
    proxies = []

    def proxy(node):
        proxies.append(Proxy(node))
        return proxies[-1]

    yield proxy
    for each in proxies:
        each.listener.shutdown(socket.SHUT_RDWR)
        each.listener.close()
