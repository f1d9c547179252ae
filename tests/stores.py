"""SQL on either store, a PostgreSQL server of the tests' own, and a relay that can be cut."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

from manyarms.addresses import place_of
from manyarms.storage import open_store

PASSWORD = "s3cr@t/w0rd"
_SOCKET = ".s.PGSQL.5432"


def query(path, statement):
    with closing(open_store(place_of(path))) as store, store.transaction(write=True):
        return store.database.execute(statement)


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Server:
    """It listens only on a Unix socket in its own folder, and asks for a password."""

    def __init__(self):
        # The server refuses to run as root, and a socket's path must be short.
        self._user = "nobody" if os.getuid() == 0 else None
        self.folder, self._names = Path(tempfile.mkdtemp(prefix="pg")), count()
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb",
            "-U",
            "lab",
            "-A",
            "password",
            "--pwfile=password",
            "-N",
            "-E",
            "UTF8",
            "--no-locale",
        )
        self.start()

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)

    def start(self):
        # Commits are lazy by default here, so a crash loses any that the store does not ask for.
        options = "-c fsync=off -c synchronous_commit=off -c wal_writer_delay=10s"
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-h '' -p 5432 -k {self.folder} {options}")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, folder=None):
        host = quote(str(folder or self.folder), safe="")
        return f"postgresql://lab:{quote(PASSWORD, safe='')}@{host}:5432/postgres"

    def address(self, name=None):
        name = f"trial{next(self._names)}" if name is None else name
        return f"{self.url()}#{quote(name, safe='')}"


class Relay:
    """Passes connections to the server, and counts the replies that it waits for."""

    def __init__(self, server):
        self.round_trips = 0
        self.cut = None
        """Once, "request" drops the next COMMIT, and "reply" drops its answer."""
        self.beside = b""
        """What must travel with that COMMIT."""
        self._server, self._folder = server, Path(tempfile.mkdtemp(dir=server.folder))
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._folder / _SOCKET))
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def to(self, address):
        return address.replace(self._server.url(), self._server.url(self._folder))

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[client], daemon=True).start()

    def _connect(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(str(self._server.folder / _SOCKET))
            self._pass(client, server)

    def _pass(self, client, server):
        while True:
            source = select.select([client, server], [], [])[0][0]
            data = source.recv(1 << 20)
            side = "request" if source is client else "reply"
            if not data:
                return
            if side == self.cut and b"COMMIT" in data and self.beside in data:
                self.cut = None
                return
            self.round_trips += source is server and data[-6:-1] == b"Z\0\0\0\5"
            (server if source is client else client).sendall(data)
