import asyncio
import errno
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.context import FakeContext, call_tool

from yamldag.core import limits
from yamldag.core.errors import CallError
from yamldag.core.values import Blob
from yamldag.tools import files


def read(folder, path, encoding="utf-8"):
    return call_tool(files.read, {"path": path, "encoding": encoding}, folder=folder)


def write(folder, path, content, append=False):
    return call_tool(files.write, {"path": path, "content": content, "append": append}, folder=folder)


def failure(function, *args):
    with pytest.raises(CallError) as caught:
        function(*args)
    return caught.value


@pytest.mark.parametrize(
    ("data", "encoding", "value"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\xc3\xa9\n\n", "utf-8", "a\r\nb\ré\n\n"),
        (b"", "utf-8", ""),
        (b"\xe9", "cp1252", "é"),
        ("é".encode("utf-16"), "utf-16", "é"),
        (b"\xef\xbb\xbfa", "binary", b"\xef\xbb\xbfa"),
    ],
)
def test_read(tmp_path, data, encoding, value):
    (tmp_path / "f").write_bytes(data)
    assert read(tmp_path, "f", encoding) == value


def test_a_large_file_is_a_blob_that_outlives_it(tmp_path):
    (tmp_path / "f").write_text("é" * limits.MIB, "utf-8")
    blob = read(tmp_path, "f")
    write(tmp_path, "f", "changed")
    write(tmp_path, "copy", blob)
    assert isinstance(blob, Blob)
    assert (tmp_path / "copy").read_text("utf-8") == "é" * limits.MIB


@pytest.mark.parametrize(
    ("path", "encoding", "kind", "words"),
    [
        ("data/none.txt", "utf-8", "tool", "'data/none.txt': no such file"),
        (".", "utf-8", "tool", "is a directory"),
        ("f", "utf-8", "tool", "encoding: binary"),
        ("f", "hex", "args", "not a text encoding"),
        ("a\0b", "utf-8", "args", "NUL"),
        ("", "utf-8", "args", "empty"),
    ],
)
def test_read_failures(tmp_path, path, encoding, kind, words):
    (tmp_path / "f").write_bytes(b"\xff")
    error = failure(read, tmp_path, path, encoding)
    assert (error.kind, error.maybe_done) == (kind, False)
    assert words in error.message


@pytest.mark.parametrize("encoding", ["utf-8", "binary"])
def test_a_file_past_the_limit(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 10)
    (tmp_path / "f").write_text("x" * 11)
    assert failure(read, tmp_path, "f", encoding).kind == "output"


@pytest.mark.parametrize(
    ("content", "data"),
    [("é\r\n", b"\xc3\xa9\r\n"), (b"\xff", b"\xff"), (None, b"null"), (True, b"true"), ({"a": [1]}, b'{"a": [1]}')],
)
def test_write_makes_folders_and_returns_the_path_as_given(tmp_path, content, data):
    assert write(tmp_path, "./a/b/f", content) == "./a/b/f"
    assert [path.read_bytes() for path in (tmp_path / "a/b").iterdir()] == [data]


def test_write_goes_through_a_link_and_keeps_the_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o750)
    link.symlink_to("real")
    write(tmp_path, "link", "new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o750)


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write(tmp_path, "new", "")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(pipe.read_text)
        write(tmp_path, "pipe", "through")
    assert (reading.result(), pipe.is_fifo()) == ("through", True)


def test_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path, "~/f", "x")
    assert read(tmp_path, "~/f") == (tmp_path / "home/f").read_text() == "x"


@pytest.mark.parametrize("append", [False, True])
def test_a_write_that_fails_midway_changes_nothing(tmp_path, append):
    def chunks():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "f").write_text("old")
    error = failure(write, tmp_path, "f", Blob(chunks, 8, False), append)
    assert (error.kind, error.maybe_done, error.message) == ("tool", False, "can't write 'f': no space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("f/g", "", "is a file"),
        (".", "", "directory"),
        ("d/", "", "folder"),
        ("g", [b""], "bytes"),
        ("g", "\ud800", "Unicode"),
    ],
)
def test_write_failures(tmp_path, path, content, words):
    (tmp_path / "f").touch()
    error = failure(write, tmp_path, path, content)
    assert words in error.message
    assert not error.maybe_done
    assert os.listdir(tmp_path) == ["f"]


def test_appends_do_not_interleave(tmp_path):
    async def append_all():
        blobs = [Blob(lambda letter=letter: iter([letter.encode()] * 999 + [b"\n"]), 1000, True) for letter in "abcdef"]
        context = FakeContext(tmp_path)
        await asyncio.gather(*(files.write({"path": "f", "content": each, "append": True}, context) for each in blobs))

    asyncio.run(append_all())
    assert sorted((tmp_path / "f").read_text().split()) == [letter * 999 for letter in "abcdef"]


def test_appended_records_are_json_lines(tmp_path):
    for number in range(2):
        write(tmp_path, "f", {"n": number}, append=True)
    assert [json.loads(line) for line in read(tmp_path, "f").splitlines()] == [{"n": 0}, {"n": 1}]
