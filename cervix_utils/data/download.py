"""Get a data set from the data folder, downloading the official files that it lacks."""

import hashlib
import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

import requests
import urllib3
from tqdm import tqdm

from cervix_utils.data.cells import Cells
from cervix_utils.data.datasets import DATASETS, Dataset, cric
from cervix_utils.data.images import decode
from cervix_utils.data.sources import File
from cervix_utils.data.survey import survey
from cervix_utils.errors import CervixError, Unavailable
from cervix_utils.files import read_json, sha256_of, write_json
from cervix_utils.locks import lock_on

ATTEMPTS = 3  # that bring nothing new; one that gets further than before starts the count afresh
TIMEOUT_S = 10  # of silence; three silent attempts end within a minute
BLOCK_BYTES = 2**20
DRAFTS = ".downloading"  # hidden, so that nothing in it is taken for cells
FIGSHARE_ARTICLES = "https://api.figshare.com/v2/articles"

Check = Callable[[Path], object]


def load(
    name: str, folder: Path, download: bool = True, advice: str = "pass the folder with --data"
) -> Cells:
    """A public data set: the whole of it or, of CRIC, the fields that the folder has.

    Parameters
    ----------
    name : str
        The data set, such as "herlev".
    folder : Path
        Where it lies, packed or unpacked, or is to be downloaded to.
    download : bool
        Whether to fetch what `folder` lacks.
    advice : str
        What the error tells the user to do with a copy of their own.

    Returns
    -------
    Cells

    Raises
    ------
    Unavailable
        If the set is absent and cannot be fetched.
    """
    dataset = DATASETS[name]
    found = survey(folder, (name,)).get(name) if folder.exists() else None
    present = set(found.cells.manifest["label"]) if found and found.cells else set()
    absent = [archive for archive in dataset.archives if not present & set(archive.classes)]
    if found and (not absent or found.problems["unreadable"]):
        return found.whole()
    try:
        if not download or folder.is_file():
            names = ", ".join(archive.name for archive in absent) or "it"
            raise Unavailable(f"No cells of {names} were found.")
        if dataset is cric.CRIC:
            _fetch_cric(folder)
        for archive in absent:
            check = None if archive.sha256 else partial(_check_content, dataset)
            fetch(f"{dataset.address}/{archive.name}", folder, archive.sha256, check)
    except Unavailable as error:
        elsewhere = " (or use its Kaggle copy)" if dataset.archives else ""
        raise Unavailable(
            f"{dataset.title} is not in {folder}. {error}\n"
            f"Download it from {dataset.page}{elsewhere} and {advice}."
        ) from None
    return survey(folder, (name,))[name].whole()


def _fetch_cric(folder: Path) -> None:
    """Download the table and each field into a hidden folder, which comes into view once it is complete.

    So a download that has stopped is never taken for a part of the set that a user has chosen.
    """
    draft = folder / DRAFTS / "cric"
    try:
        with lock_on(folder / ".download.lock", wait=True):
            if survey(folder, ("cric",)):
                return  # the command that we waited for has fetched it
            print(f"Downloading CRIC's {len(cric.official_fields())} fields from figshare", file=sys.stderr)
            fetch(cric.TABLE_ADDRESS, draft, None, _check_cric_table, name=cric.TABLE, quiet=True)
            _fetch_fields(draft)
            shutil.rmtree(draft / DRAFTS, ignore_errors=True)
            names = itertools.chain(["cric"], (f"cric-{number}" for number in itertools.count(2)))
            draft.rename(next(folder / name for name in names if not (folder / name).exists()))
    except OSError as error:
        raise Unavailable(f"Downloading it failed because {_not_writable(folder, error)}.") from None


def _fetch_fields(draft: Path) -> None:
    """Fetch the fields that an earlier command has not."""
    articles = {f"{field}.png": article for field, article in cric.official_fields().items()}
    absent = [name for name in articles if not (draft / name).exists()]
    with _progress_bar(len(articles) - len(absent), len(articles), unit=" fields") as bar:
        for name in absent:
            try:
                _fetch_from_article(articles[name], name, draft)
            except Unavailable as error:
                arrived = len(list(draft.glob("*.png")))
                raise Unavailable(
                    f"{error} {arrived} of {len(articles)} fields have arrived, and the same command goes on."
                ) from None
            bar.update()


def _fetch_from_article(number: int, name: str, folder: Path) -> None:
    """Ask figshare for the address and the checksum of an article's image, and fetch that."""

    def address_and_md5(reply: Path) -> tuple[str, str | None]:
        with suppress(ValueError, LookupError, TypeError):
            files = {file["name"]: file for file in read_json(reply)["files"]}
            return str(files[name]["download_url"]), files[name].get("computed_md5")
        raise ValueError(f"what arrived is not a figshare article with the file {name}")

    reply = fetch(f"{FIGSHARE_ARTICLES}/{number}", folder, None, address_and_md5, quiet=True)
    address, md5 = address_and_md5(reply)
    reply.unlink()  # the next command asks again, in case the address has changed

    def check(image: Path) -> None:
        content = image.read_bytes()
        if md5 and hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
            raise ValueError("what arrived does not have the MD5 checksum that its article states")
        decode(content)

    fetch(address, folder, None, check, name=name, quiet=True)


def fetch(
    url: str,
    folder: Path,
    sha256: str | None,
    check: Check | None = None,
    name: str = "",
    quiet: bool = False,
) -> Path:
    """Download a file, going on from where an earlier attempt or command stopped.

    The file grows in a hidden folder, and gets its name in `folder` only once it has been verified.

    Parameters
    ----------
    url : str
        The file's address. With CERVIX_MIRROR set, the file of the same name is taken from there, and no
        request goes to any other server.
    folder : Path
        Where the file goes. If it is there already, nothing is downloaded.
    sha256 : str or None
        The file's checksum, if that is known.
    check : callable, optional
        Given the downloaded file, it raises `ValueError`, with the reason, if that is not the right one.
    name : str, optional
        The file's name in `folder`. By default, the end of its address.
    quiet : bool
        Whether to keep silent about each attempt, as for one of many small files.

    Returns
    -------
    Path

    Raises
    ------
    Unavailable
        With one sentence on the cause.
    """
    end_of_url = url.rpartition("/")[2]
    name = name or end_of_url
    if mirror := os.environ.get("CERVIX_MIRROR"):
        url = f"{mirror.rstrip('/')}/{end_of_url}"
    target, draft = folder / name, _Draft(url, folder / DRAFTS / name)
    if target.exists():
        return target
    try:
        with lock_on(folder / ".download.lock", wait=True):
            if not target.exists():  # the command that we waited for may have fetched it
                _download(draft, sha256, check, quiet)
                draft.path.replace(target)
                draft.discard()
        return target
    except _Failure as failure:
        cause = str(failure)
    except OSError as error:
        cause = _not_writable(folder, error)
    if draft.size:
        cause += f"; the same command goes on from the {tqdm.format_sizeof(draft.size, 'B')} that arrived"
    raise Unavailable(f"Downloading {url} failed because {cause}.")


class _Failure(Exception):
    """Why an attempt failed, in words that follow "because"."""


class _Refusal(_Failure):
    """A failure that another attempt would only repeat."""


class _Draft:
    """The part of a file that has arrived, and a note of which version of the file it belongs to."""

    def __init__(self, url: str, path: Path) -> None:
        self.url, self.path = url, path
        self.note = path.with_name(f"{path.name}.json")
        self.resumed = False  # whether the last attempt added to what was there

    @property
    def size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.note.unlink(missing_ok=True)

    def complete(self) -> None:
        """Ask the server once for the rest of the file, and write what arrives."""
        self.resumed = False
        headers = {"Accept-Encoding": "identity"}  # so that we and the server count the same bytes
        if self.size:
            headers["Range"] = f"bytes={self.size}-"
        try:
            hooks = {"response": _stay_on_mirror}
            with requests.get(
                self.url, headers=headers, hooks=hooks, stream=True, timeout=TIMEOUT_S
            ) as reply:
                self._receive(reply)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise _in_plain_words(error) from None

    def _receive(self, reply: requests.Response) -> None:
        if reply.status_code == requests.codes.range_not_satisfiable and self.size:
            return  # there is no more of the file, so it is for the checksum to judge
        _check_status(reply)
        start, total = _range_of(reply)
        version = [total, reply.headers.get("ETag"), reply.headers.get("Last-Modified")]
        if start == 0:  # also the reply of a server that cannot send a part of a file
            self.discard()
            write_json(self.note, version)
        elif start != self.size or version != self._version():
            self.discard()
            raise _Failure("the file on the server has changed")

        with self.path.open("ab") as file, _progress_bar(start, total) as bar:
            while block := reply.raw.read1(BLOCK_BYTES, decode_content=True):
                file.write(block)
                bar.update(len(block))
                self.resumed = start > 0
        if total and self.size < total:
            raise _Failure("the connection broke off")

    def _version(self) -> list[int | str | None]:
        with suppress(OSError, ValueError):
            return read_json(self.note)
        return []


def _download(draft: _Draft, sha256: str | None, check: Check | None, quiet: bool) -> None:
    """Try until the draft is whole and right, or `ATTEMPTS` attempts have brought nothing."""
    failures, furthest = 0, draft.size
    while True:
        if not quiet:
            action = "Resuming" if draft.size else "Downloading"
            print(f"{action} {draft.url}", file=sys.stderr)
        try:
            draft.complete()
            _verify(draft, sha256, check)
            return
        except _Refusal:
            raise
        except _Failure:
            if draft.size > furthest:
                failures, furthest = 0, draft.size
            elif not (draft.resumed and draft.size):
                failures += 1
            if failures == ATTEMPTS:
                raise
        time.sleep(failures)


def _verify(draft: _Draft, sha256: str | None, check: Check | None) -> None:
    """A draft that is not the right file is discarded, as no further byte could mend it."""
    try:
        if sha256 and sha256_of(draft.path) != sha256.lower():
            raise ValueError("what arrived does not have the expected SHA256 checksum")
        if check:
            check(draft.path)
    except ValueError as error:
        draft.discard()
        raise _Failure(str(error)) from None


def _check_content(dataset: Dataset, archive: Path) -> None:
    found = survey(archive, (dataset.name,)).get(dataset.name)
    if not found or found.describe_problems():
        raise ValueError(f"what arrived is not {dataset.title}'s official set of cells")


def _check_cric_table(table: Path) -> None:
    with suppress(CervixError):
        if set(cric.cells_in_table(File(table, size=table.stat().st_size))) == set(
            cric.official_marks().index
        ):
            return
    raise ValueError("what arrived is not CRIC's official table")


def _stay_on_mirror(reply: requests.Response, **_: object) -> None:
    """With CERVIX_MIRROR set, refuse a redirection to another server."""
    if not (reply.is_redirect and os.environ.get("CERVIX_MIRROR")):
        return
    address = urljoin(reply.url, reply.headers["Location"])
    if not address.startswith(urljoin(reply.url, "/")):
        reply.close()
        raise _Refusal(f"the mirror points to {address}, and CERVIX_MIRROR allows no other server")


def _check_status(reply: requests.Response) -> None:
    if reply.status_code in (requests.codes.ok, requests.codes.partial_content):
        return
    busy = (requests.codes.request_timeout, requests.codes.too_many_requests)
    if reply.status_code >= 500 or reply.status_code in busy:
        raise _Failure(f"the server is busy or out of order (HTTP {reply.status_code})")
    raise _Refusal(f"the server does not have the file, or does not give it out (HTTP {reply.status_code})")


def _range_of(reply: requests.Response) -> tuple[int, int | None]:
    """The byte of the file at which the reply starts, and the file's whole length if the server says."""
    if reply.status_code == requests.codes.ok:
        start, total = "0", reply.headers.get("Content-Length", "")
    elif stated := re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.headers.get("Content-Range", "")):
        start, total = stated.groups()
    else:
        raise _Failure("the server sent a part of the file without saying which")
    return int(start), int(total) if total.isdecimal() else None


def _in_plain_words(error: Exception) -> _Failure:
    if isinstance(error, ValueError):
        return _Refusal("that is not an http or https address")
    if isinstance(error, requests.exceptions.SSLError):
        return _Failure("no secure connection could be made, or the server's certificate is not trusted")
    if isinstance(error, requests.Timeout | urllib3.exceptions.ReadTimeoutError):
        return _Failure(f"the server was silent for {TIMEOUT_S} seconds")
    if isinstance(error, requests.RequestException):
        return _Failure("the server could not be reached")
    return _Failure("the connection broke off")


def _not_writable(folder: Path, error: OSError) -> str:
    cause = error.strerror or "the disk refused"
    return f"{folder} cannot be written to ({cause.lower()})"


def _progress_bar(start: int, total: int | None, unit: str = "B") -> tqdm:
    """A bar that is redrawn often on a screen, and seldom in a log."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    every_s = 0.5 if is_watched else 30
    return tqdm(
        initial=start, total=total, unit=unit, unit_scale=unit == "B", mininterval=every_s, delay=every_s
    )
