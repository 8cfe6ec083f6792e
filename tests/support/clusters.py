"""A real Dask scheduler and two workers, each a process of its own, on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_s} s."
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def start_cluster(directory, threads=1, **environment):
    """The workers run in `directory`, which has no user's file. They are not restarted."""
    with contextlib.ExitStack() as stack:

        def start_process(*arguments):
            command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
            options = {"cwd": directory, "env": os.environ | environment, "stderr": log}
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        log, file = stack.enter_context((directory / "log").open("w")), directory / "scheduler.json"
        scheduler = start_process("scheduler", "--port", 0, "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker = (
            "worker",
            address,
            "--no-nanny",
            "--nthreads",
            threads,
            "--local-directory",
            directory,
        )
        workers = [start_process(*worker) for _ in range(2)]
        wait_until(lambda: (directory / "log").read_text().count("Registered to") == 2)
        yield Cluster(address, scheduler, workers)
