"""Packs the client for pip.

A usual build backend would first have to be downloaded. The hosts of a private network often reach
no package index, and a wheel of plain Python is only a zip file. PEP 517 and PEP 427 describe both.
"""
from __future__ import annotations

import base64
import hashlib
import zipfile
from pathlib import Path

NAME = "muster_client-0.1.0"
METADATA = b"""\
Metadata-Version: 2.1
Name: muster-client
Version: 0.1.0
Summary: A client for the Muster node beside your program
License: MIT
Requires-Python: >=3.9
"""
WHEEL = b"""\
Wheel-Version: 1.0
Generator: muster
Root-Is-Purelib: true
Tag: py3-none-any
"""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    sources = [*sorted(Path("muster").glob("*.py")), Path("muster/py.typed")]
    files = {source.as_posix(): source.read_bytes() for source in sources}
    files[f"{NAME}.dist-info/METADATA"] = METADATA
    files[f"{NAME}.dist-info/WHEEL"] = WHEEL
    record_path = f"{NAME}.dist-info/RECORD"
    record = "".join(f"{path},sha256={digest(content)},{len(content)}\n" for path, content in files.items())
    files[record_path] = f"{record}{record_path},,\n".encode()

    wheel_name = f"{NAME}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel_name), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return wheel_name


def digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
