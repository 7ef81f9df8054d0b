"""A real Postgres on a free loopback port, with its data in a folder that is then deleted."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg
import pytest


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self._numbers = programs, folder, count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._run("initdb", "--auth=trust", "--username=test", "--no-sync", "--encoding=UTF8")

    def control(self, action):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder}"
        self._run("pg_ctl", action, "--wait", "-o", options, "--log", f"{self._folder}/log")

    def new_database(self):
        name, server = f"runs{next(self._numbers)}", f"postgresql://test@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments, "-D", f"{self._folder}/data"],
            user="nobody" if os.geteuid() == 0 else None,  # Postgres refuses to run as root
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            check=True,
            timeout=120,
        )


@contextmanager
def running_postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), shutil.which("pg_ctl")][0]
    if found is None:
        pytest.skip("Postgres is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        postgres = Postgres(Path(found).resolve().parent, folder)
        postgres.control("start")
        try:
            yield postgres
        finally:
            postgres.control("stop")
