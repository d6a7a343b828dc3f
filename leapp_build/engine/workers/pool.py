"""Starts worker processes: forked from warm ones where that is safe, and else each from a new interpreter."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from leapp_build import code_owner
from leapp_build.engine.inputs import installed
from leapp_build.engine.workers import zygote
from leapp_build.engine.workers.job import Preloads, StoppedError

_HASH_SEED = "PYTHONHASHSEED"
_BOOT = Path(__file__).with_name("boot.py")


class Pool:
    """Starts nothing until it is used."""

    def __init__(self) -> None:
        self._forks = sys.platform == "linux" and os.environ.get("LEAPP_START_METHOD") != "spawn"
        self._lock = threading.RLock()
        self._warm: dict[Preloads, socket.socket] = {}
        self._leaders: list[int] = []
        self._spawned: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for leader in self._leaders:
                with contextlib.suppress(OSError):
                    os.killpg(leader, signal.SIGKILL)
                    os.waitpid(leader, 0)
            for control in self._warm.values():
                control.close()
            for process in self._spawned:
                process.kill()
                process.wait()

    def inherit(self) -> None:
        """Fork the first warm process from this one, which has paid for torch already, unless that is unsafe."""
        torch = sys.modules.get("torch")
        # With a GPU, even the script's `torch.cuda.is_available()` has made CUDA fail in every fork.
        if not self._forks or torch is None or torch.cuda.device_count() or threading.active_count() > 1:
            return
        from leapp_build.aten.private.export import torchscript_imported

        if not torchscript_imported():
            return
        ours, theirs = zygote.channel()
        if (pid := os.fork()) == 0:
            _reset_and_lead(theirs, torch)
        theirs.close()
        self._warm[()] = ours
        self._leaders.append(pid)

    def prepare(self, preloads: Preloads) -> None:
        if self._forks:
            self._control(preloads)

    def wait_until_warm(self, preloads: Preloads) -> None:
        """So that a job which waits for imports does not hold a slot that another could use."""
        if self._forks:
            with zygote.request(self._control(preloads), zygote.PING, "") as reply, contextlib.suppress(OSError):
                reply.recv(1)

    def run(self, preloads: Preloads, folder: Path) -> int:
        """Run the job in `folder`, and give its process's exit code."""
        if not self._forks:
            process = self._spawn(["work", str(folder), preloads], stdin=subprocess.PIPE)
            with process.stdin or contextlib.nullcontext():
                return process.wait()
        with zygote.request(self._control(preloads), zygote.WORK, str(folder)) as reply:
            with contextlib.suppress(ConnectionError):
                if code := reply.recv(16):
                    return int(code)
            return -signal.SIGKILL

    def _control(self, preloads: Preloads) -> socket.socket:
        with self._lock:
            if self._closed:
                raise StoppedError
            if preloads not in self._warm or _is_closed(self._warm[preloads]):
                if preloads:
                    self._warm[preloads] = zygote.request(self._control(preloads[:-1]), zygote.WARM, preloads[-1])
                else:
                    self._warm[()], theirs = zygote.channel()
                    with theirs:
                        descriptor = theirs.fileno()
                        leader = self._spawn(["lead", descriptor], stdin=subprocess.DEVNULL, pass_fds=[descriptor])
                    self._leaders.append(leader.pid)
            return self._warm[preloads]

    def _spawn(self, arguments: list[Any], **options: Any) -> subprocess.Popen[bytes]:
        """With a fixed hash seed, so that user code which walks a set traces the same way each time."""
        home = str(Path(code_owner.OURS).parent)
        setup = json.dumps([installed.search_path(), home, os.environ.get(_HASH_SEED), *arguments])
        process = subprocess.Popen(
            [sys.executable, _BOOT, setup],
            env={**os.environ, _HASH_SEED: "0"},
            cwd=Path(sys.executable).anchor,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            **options,
        )
        self._spawned.append(process)
        return process


def boot(hash_seed: str | None, role: str, subject: Any, preloads: Preloads = ()) -> NoReturn:
    del os.environ[_HASH_SEED]
    os.environ.update({} if hash_seed is None else {_HASH_SEED: hash_seed})
    sys.path.insert(0, "")
    installed.search_path()
    del sys.path[0]
    if role == "lead":
        zygote.lead(socket.socket(fileno=subject))

    from leapp_build.engine.inputs import syscalls
    from leapp_build.engine.workers.warm_up import TRACING, warm_up
    from leapp_build.engine.workers.worker import work

    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if tuple(preloads[: len(TRACING)]) == TRACING:
        syscalls.watch()  # It forks, which must be done before anything is loaded that a fork could break.
    for name in preloads:
        with contextlib.suppress(Exception):
            warm_up(name)
    work(Path(subject))


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _reset_and_lead(control: socket.socket, torch: Any) -> NoReturn:
    """In a fork of the user's script: undo what the script has set, then serve as the first warm process."""
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        # Descriptors are replaced and not closed: objects of the parent's still hold their numbers.
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {control.fileno()}:
            os.dup2(null, descriptor)
        signal.alarm(0)
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            zygote.lead(control)
    finally:
        os._exit(1)


def _is_closed(control: socket.socket) -> bool:
    try:
        return not control.recv(1, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True
