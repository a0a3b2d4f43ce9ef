"""The commands of docs/running.md for a cluster, run on this machine's loopback address."""

import asyncio
import gc
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster, Security
from tornado.iostream import SSLIOStream, StreamClosedError

from cervix_utils.engine import cluster, tls
from cervix_utils.errors import CervixError
from cervix_utils.files import PROJECT

STAND_INS = """
hostname() { echo 127.0.0.1; }
sbatch() { sh -c "${@: -1}" & }
cervix() { python -c "$CLIENT" "${@: -1}" || echo failed; wait; }
"""
CLIENT = """
import sys
from cervix_utils.engine.cluster import Cluster
print(Cluster(sys.argv[1]).executor.submit(pow, 2, 10).result(120), flush=True)
"""


def assert_refused(connect, error, words=None):
    """A refused client closes itself when it is collected, which must not be inside the next one's start."""
    gc.collect()
    with pytest.raises(error, match=words):
        connect()
    gc.collect()


@pytest.mark.skipif(not shutil.which("openssl"), reason="the documented commands need openssl")
def test_the_documented_cluster_serves_only_those_who_hold_its_key(tmp_path, monkeypatch):
    page = (PROJECT / "docs/running.md").read_text("utf-8")
    make_key, start = re.findall(r"```sh\n(.*?)```", page.partition("## A cluster")[2], re.DOTALL)[:2]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": path, "CLIENT": CLIENT}
    script = STAND_INS + make_key + start.replace("8786", port)
    shell = subprocess.Popen(["bash", "-c", script], env=settings, stdout=-1, start_new_session=True)
    try:
        assert shell.stdout.readline() == b"1024\n"
        monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 1)
        assert_refused(lambda: cluster.Cluster(f"tls://127.0.0.1:{port}"), CervixError, "DASK_CONFIG")
        assert_refused(
            lambda: cluster.Cluster(f"tcp://127.0.0.1:{port}"), CervixError, "No Dask scheduler answers"
        )

        other_home = tmp_path / "other"
        other_home.mkdir()
        subprocess.run(["bash", "-c", make_key], env=settings | {"HOME": str(other_home)}, check=True)
        wrong_key = Security(
            tls_ca_file=str(tmp_path / "cervix-tls/cert.pem"),
            tls_client_cert=str(other_home / "cervix-tls/cert.pem"),
            tls_client_key=str(other_home / "cervix-tls/key.pem"),
        )
        assert_refused(lambda: Client(f"tls://127.0.0.1:{port}", security=wrong_key, timeout=1), OSError)
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.communicate()


@pytest.mark.skipif(not shutil.which("openssl"), reason="the key needs openssl")
def test_a_broken_connection_leaves_the_others_open(tmp_path):
    make_key = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cervix -keyout key.pem -out cert.pem"
    subprocess.run(make_key.split(), cwd=tmp_path, check=True, capture_output=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    client = ssl.create_default_context(cafile=tmp_path / "cert.pem")

    def connected_pair():
        near, far = socket.socketpair()
        with ThreadPoolExecutor(1) as thread:
            peer = thread.submit(client.wrap_socket, far, server_hostname="cervix")
            return server.wrap_socket(near, server_side=True), peer.result()

    async def break_one_and_read_another():
        (broken, lost_peer), (healthy, peer) = connected_pair(), connected_pair()
        stream = SSLIOStream(broken)
        await stream.write(b"hello")
        lost_peer.close()
        with pytest.raises(StreamClosedError):
            await stream.write(b"still there?")
        with healthy, peer, pytest.raises(ssl.SSLWantReadError):  # which means that it is open, and idle
            healthy.setblocking(False)
            healthy.recv(1)

    tls.dask_setup()
    asyncio.run(break_one_and_read_another())


def test_a_scheduler_without_tls_works_with_a_warning(capsys):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as plain:
        cluster.Cluster(plain.scheduler_address).close()
    assert "does not use TLS" in capsys.readouterr().err
