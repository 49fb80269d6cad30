#!/usr/bin/env python3
"""Uses the Muster node beside it, with Python's standard library alone.

It reads the topic "jobs" and publishes each, in capitals, to "results". It can
be stopped at any moment, and so can its node: the cursor file says where to go
on, and the idempotency key keeps a job that is done twice from having two results.

    python3 worker.py CURSOR_FILE

MUSTER_API and MUSTER_API_TOKEN_FILE say where the node is, as for `muster`.
"""
import base64
import http.client
import json
import os
import pathlib
import sys
import time
import urllib.error
import urllib.request

API = "http://" + os.environ.get("MUSTER_API", "127.0.0.1:4080")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(path, body=None, headers=()):
    request = urllib.request.Request(API + path, body, dict(headers))
    if token_file := os.environ.get("MUSTER_API_TOKEN_FILE"):
        request.add_header("Authorization", "Bearer " + pathlib.Path(token_file).read_text().split()[0])
    return DIRECT.open(request)


def work(cursor_file):
    cursor = cursor_file.read_text() if cursor_file.exists() else ""
    with call("/v1/topics/jobs?after=" + cursor) as stream:
        for line in stream:
            if not line.endswith(b"\n"):
                return  # the node stopped in mid-line
            item = json.loads(line)
            if item["type"] == "message":
                key = "{from}/{epoch}/{seq}".format_map(item)
                call("/v1/topics/results", base64.b64decode(item["data"]).upper(), {"Idempotency-Key": key}).close()
            elif item["type"] == "gap":
                print("some jobs are gone:", item, file=sys.stderr)
            if "cursor" in item:
                new = cursor_file.with_suffix(".new")
                new.write_text(item["cursor"])
                new.replace(cursor_file)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    while True:
        try:
            work(pathlib.Path(sys.argv[1]))
        except urllib.error.HTTPError as refusal:
            if refusal.code != 503:  # that one only means "not now"
                sys.exit(json.load(refusal)["error"]["message"])
        except (urllib.error.URLError, ConnectionError, http.client.HTTPException):
            pass  # the node is restarting
        time.sleep(0.2)


if __name__ == "__main__":
    main()
