"""Downloads, from a mirror on this machine."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from test_data import official_herlev

from cervix_utils.data import download
from cervix_utils.data.datasets import Dataset
from cervix_utils.data.survey import survey
from cervix_utils.errors import Unavailable


@pytest.fixture
def replies(monkeypatch):
    """What the mirror answers, in turn: (status, the length that it promises, content)."""
    queue = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            status, length, content = queue.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(content)

    server = HTTPServer(("127.0.0.1", 0), Mirror)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("CERVIX_MIRROR", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(download.time, "sleep", lambda seconds: None)
    yield queue
    server.shutdown()
    server.server_close()


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A small set that stands in for the official one."""
    folder = official_herlev(tmp_path / "source")
    rows = survey(folder)["herlev"].cells.manifest
    official = dict(zip(rows["label"] + "/" + rows["name"], rows["checksum"], strict=True))
    monkeypatch.setattr(Dataset, "official", lambda self: official)
    return (tmp_path / shutil.make_archive(tmp_path / "served", "zip", folder)).read_bytes()


def visible(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]


def test_a_download_is_retried_verified_and_not_repeated(replies, archive, tmp_path):
    replies += [(503, 0, b""), (200, len(archive), archive[:999]), (200, len(archive), archive)]
    for _ in range(2):
        assert len(download.load("herlev", tmp_path / "data")) == 28
    assert not replies and visible(tmp_path / "data") == ["smear2005.zip"]


def test_a_page_in_place_of_the_archive_leaves_no_file(replies, archive, tmp_path):
    replies += [(200, 6, b"<html>")] * 3
    with pytest.raises(Unavailable, match=r"(?s)not Herlev.*--data"):
        download.load("herlev", tmp_path / "data")
    assert visible(tmp_path / "data") == []


def test_a_wrong_checksum_leaves_no_file(replies, tmp_path):
    replies += [(200, 5, b"wrong")] * 3 + [(200, 5, b"right")]
    arguments = "https://example.invalid/a.7z", tmp_path, hashlib.sha256(b"right").hexdigest()
    with pytest.raises(Unavailable, match="SHA256"):
        download.fetch(*arguments)
    assert visible(tmp_path) == []
    assert download.fetch(*arguments).read_bytes() == b"right"


def test_an_optional_set_is_never_downloaded(replies, tmp_path):
    replies.append((404, 0, b""))
    with pytest.raises(Unavailable, match="SIPaKMeD is not in"):
        download.load("sipakmed", tmp_path, download=False)
    assert len(replies) == 1
