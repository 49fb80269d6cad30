"""A client for the Muster node beside your program. It needs only the standard library.

    node = muster.Client()
    node.publish("orders", b"tea")
    for message in node.read("orders", reader="billing"):
        print(message.text)

It rides out a restart of the node: it reconnects, resumes, and retries where that is safe.
"""
from ._client import Client
from ._errors import (
    Error, Forbidden, GapError, Invalid, NotFound, QuotaExceeded, ReaderTaken, Unavailable, Unconfirmed,
)
from ._reading import Subscription
from ._server import Server
from ._types import Document, Gap, Member, Message, Reader, Receipt, Reply, Status, Value

__all__ = [
    "Client", "Server", "Subscription",
    "Document", "Gap", "Member", "Message", "Reader", "Receipt", "Reply", "Status", "Value",
    "Error", "Forbidden", "GapError", "Invalid", "NotFound", "QuotaExceeded", "ReaderTaken", "Unavailable",
    "Unconfirmed",
]
