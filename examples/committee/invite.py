"""Makes the committee's keys and invites in a new folder, and prints the workers' IDs.

    python3 invite.py FOLDER SEED...
"""
from __future__ import annotations

import subprocess
import sys
from pathlib import Path

WORKERS = ["worker1", "worker2", "worker3", "worker4"]
# A worker can neither give out a job nor read another's result.
WORKER_RIGHTS = ["--read", "jobs,shares.*", "--publish", "shares.*,results,logs"]


def muster(*args: str) -> str:
    return subprocess.run(["muster", *args], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def invite_all(folder: Path, seeds: list[str]) -> dict[str, str]:
    """Returns each node's ID by its name. In a real committee each member makes its own key, and tells its ID."""
    folder.mkdir(mode=0o700)
    authority = str(folder / "authority.key")
    muster("keygen", authority)
    ids = {}
    for name in ["coordinator", *WORKERS]:
        ids[name] = muster("keygen", str(folder / f"{name}.key"))
        rights = WORKER_RIGHTS if name in WORKERS else []
        invite = muster("invite", "--authority-key", authority, "--seed", ",".join(seeds), *rights)
        (folder / f"{name}.invite").write_text(invite)
        (folder / f"{name}.token").write_text(muster("secret"))
    return ids


def main() -> None:
    if len(sys.argv) < 3 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    ids = invite_all(Path(sys.argv[1]), sys.argv[2:])
    print(",".join(ids[name] for name in WORKERS))


if __name__ == "__main__":
    main()
