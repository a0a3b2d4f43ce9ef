"""Keep one broken TLS connection of a Dask cluster from closing the others.

With OpenSSL 3.6, Python leaves a broken pipe in OpenSSL's queue of errors. The next read of any other
connection in that thread then fails with it, so one lost worker could take the whole cluster down.
Dask's scheduler and workers load this module through their `preload` setting.
"""

import ssl
from contextlib import suppress
from typing import Any

from tornado.iostream import IOStream, SSLIOStream


def forget_errors() -> None:
    """Empty this thread's queue of errors. Python has no call for that, but does so to refuse a cipher."""
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")


def _close_and_forget(stream: SSLIOStream, exc_info: Any = False) -> None:
    forget_errors()
    IOStream.close(stream, exc_info)


def dask_setup(_: object = None) -> None:
    """From now on, each connection forgets its errors when it closes. Dask calls this by its name."""
    SSLIOStream.close = _close_and_forget  # type: ignore[assignment]
