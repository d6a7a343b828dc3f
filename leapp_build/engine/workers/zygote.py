"""A warm process that forks workers, and warmer processes like itself.

The first one leads a process group that holds them all. It loads nothing slow, so it always notices at once when the
build is gone, however that happened, and takes the group down.
"""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
from pathlib import Path
from typing import NoReturn

WORK, WARM, PING = b"j", b"w", b"p"


def lead(control: socket.socket) -> NoReturn:
    try:
        _serve(control)
    finally:
        os.killpg(0, signal.SIGKILL)
        os._exit(1)


def channel() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def request(control: socket.socket, kind: bytes, argument: str) -> socket.socket:
    """For WORK, the returned socket gives the worker's exit code. For WARM, it controls the new process.

    For PING, it closes as soon as the process has finished loading.
    """
    ours, theirs = channel()
    # If the process is dead, the caller sees the end of `ours`.
    with theirs, contextlib.suppress(OSError):
        socket.send_fds(control, [kind + os.fsencode(argument)], [theirs.fileno()])
    return ours


def _serve(control: socket.socket) -> None:
    waiting: dict[int, socket.socket] = {}
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    gc.freeze()  # A collection in a worker would copy every page that we have loaded.
    gc.enable()
    while True:
        ready, _, _ = select.select([control, woken], [], [])
        if woken in ready:
            woken.recv(4096)
            _report_exits(waiting)
        if control in ready:
            message, descriptors, _, _ = socket.recv_fds(control, 65536, 1)
            if not descriptors:
                return
            client = socket.socket(fileno=descriptors[0])
            kind, argument = message[:1], os.fsdecode(message[1:])
            if kind == PING or (pid := os.fork()):
                if kind == WORK:
                    waiting[pid] = client
                else:
                    client.close()
                continue
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (control, woken, waker, *waiting.values()):
                    inherited.close()
                _become(kind, argument, client)
            finally:
                os._exit(1)


def _become(kind: bytes, argument: str, client: socket.socket) -> None:
    if kind == WORK:
        from leapp_build.engine.workers.worker import work

        client.close()
        work(Path(argument))
    from leapp_build.engine.workers.warm_up import warm_up

    gc.disable()
    with contextlib.suppress(Exception):  # The job will meet the same error, and has a log to put it in.
        warm_up(argument)
    _serve(client)


def _report_exits(waiting: dict[int, socket.socket]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if client := waiting.pop(ended[0], None):
                with client, contextlib.suppress(OSError):
                    client.sendall(str(os.waitstatus_to_exitcode(ended[1])).encode())
