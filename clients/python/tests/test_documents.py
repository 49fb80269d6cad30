import hashlib
import io
import random

import pytest

import muster

CONTENT = random.Random(1).randbytes(3 << 20)
HASH = hashlib.sha256(CONTENT).hexdigest()


def test_a_document_reaches_those_that_it_is_for(start, tmp_path):
    a, b, c = start().client, start().client, start().client
    (tmp_path / "in").write_bytes(CONTENT)
    document = a.put_document(tmp_path / "in", only_for=["node1"], keep_for="1h")
    assert (document.hash, document.size, document.copies) == (HASH, len(CONTENT), 2)
    b.save_document(HASH, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == CONTENT
    with pytest.raises(muster.Forbidden):
        c.save_document(HASH, tmp_path / "refused")
    assert not list(tmp_path.glob("*refused*")) + list(tmp_path.glob("*.part"))
    with pytest.raises(muster.Invalid):
        a.put_document(b"secret", only_for=[])

    a.remove_document(HASH)
    assert a.documents() == []
    assert c.get_document(a.put_document(b"").hash) == b""


def test_transfers_that_break_go_on(start, proxy):
    through = proxy(start())
    through.cuts.append(0)
    source = io.BytesIO(b"skipped" + CONTENT)
    source.seek(7)
    assert through.client.put_document(source).hash == HASH
    through.cuts += [1 << 20, 0, 1 << 20]
    assert through.client.get_document(HASH) == CONTENT
    through.cuts.append(0)
    through.client.remove_document(HASH)
    assert through.cuts == []


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class BadDisk(io.BytesIO):
    def read(self, size):
        if self.tell():
            raise OSError("bad sector")
        return super().read(size)


def test_a_part_of_a_file_is_never_stored(start, proxy):
    through = proxy(start())
    with pytest.raises(OSError, match="bad sector"):
        through.client.put_document(BadDisk(CONTENT))
    through.client.status()
    through.cuts.append(0)
    with pytest.raises(muster.Unavailable):
        through.client.put_document(Pipe(CONTENT))
    assert [document.hash for document in through.client.documents()] == [HASH]
