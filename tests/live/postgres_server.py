"""A real PostgreSQL server on loopback, which a test can stop, freeze and restart."""

import os
import pwd
import shutil
import signal
import stat
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg

from tests.live.conftest import find_free_port, require_executable
from tests.support.factories import make_canary
from tests.support.router import wait_until

TIMEOUT_SECONDS = 60
LOG_TAIL_CHARACTERS = 2000


class PostgresServer:
    """A running server with a temporary data directory. `close` stops it and deletes the directory."""

    def __init__(self):
        self.port = find_free_port()
        self.password = make_canary() + "@:/ %"  # These characters need escaping in a URL.
        self._database_numbers = count()
        self._directory = Path(tempfile.mkdtemp(prefix="ivy-postgres-"))  # Other users cannot read `tmp_path`.
        self._bin_directory = Path(require_executable("postgres")).resolve().parent
        self._user_options = {}
        (self._directory / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            self._set_user(pwd.getpwnam("nobody"))
        options = ["--username=ivy", "--auth=scram-sha-256", "--pwfile=password", "--no-sync", "--no-locale", "-EUTF8"]
        assert self._start_program("initdb", *options).wait() == 0, self.log_tail
        self.start()

    @property
    def log_tail(self):
        return (self._directory / "log").read_text()[-LOG_TAIL_CHARACTERS:]

    def start(self):
        self._process = self._start_program("postgres", "-p", str(self.port), "-h", "127.0.0.1", "-k", "", "-F")
        try:
            wait_until(self._is_ready, TIMEOUT_SECONDS)
        except TimeoutError as error:
            error.add_note(self.log_tail)
            raise

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(TIMEOUT_SECONDS)

    def close(self):
        self.stop()
        shutil.rmtree(self._directory)

    @contextmanager
    def stop_temporarily(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def freeze_temporarily(self):
        """Suspend the server's processes. Its sockets stay open, and send no response."""
        postmaster = psutil.Process(self._process.pid)
        postmaster.suspend()
        children = postmaster.children()
        try:
            _send_signal(children, signal.SIGSTOP)
            yield
        finally:
            _send_signal([*children, postmaster], signal.SIGCONT)

    def execute_sql(self, database_name, statement):
        """Return the rows of `statement`, or None if it has no result set."""
        with psycopg.connect(
            host="127.0.0.1", port=self.port, user="ivy", password=self.password, dbname=database_name, autocommit=True
        ) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create_database(self):
        """Create an empty database, and return its name."""
        database_name = f"store{next(self._database_numbers)}"
        self.execute_sql("postgres", f"CREATE DATABASE {database_name}")
        return database_name

    def get_url(self, database_name):
        return f"postgresql://ivy@127.0.0.1:{self.port}/{database_name}"

    def _set_user(self, user):
        os.chown(self._directory, user.pw_uid, user.pw_gid)
        self._user_options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        if all(path.stat().st_mode & stat.S_IXOTH for path in (self._bin_directory, *self._bin_directory.parents)):
            return
        # `user` cannot access the programs. They locate their libraries by relative path, so a copy works.
        for name in ("bin", "lib", "share"):
            source = self._bin_directory.with_name(name)
            shutil.copytree(source, self._directory / name, symlinks=True, copy_function=_link_or_copy_file)
        self._bin_directory = self._directory / "bin"

    def _start_program(self, program_name, *options):
        command = [self._bin_directory / program_name, "-D", "data", *options]
        environment = {"PATH": os.defpath, "TZ": "GMT"}
        with (self._directory / "log").open("a") as log_file:
            return subprocess.Popen(
                command, cwd=self._directory, env=environment, stdout=log_file, stderr=log_file, **self._user_options
            )

    def _is_ready(self):
        assert self._process.poll() is None, self.log_tail
        try:
            self.execute_sql("postgres", "SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


def _link_or_copy_file(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _send_signal(processes, signal_number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)
