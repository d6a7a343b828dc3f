"""Has Linux stop a process at chosen system calls, so that its parent can look at each before it goes ahead.

The filter passes to every thread and subprocess, and needs no privilege. It denies nothing. See seccomp_unotify(2).
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import platform
import re
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable, Collection
from typing import NamedTuple, NoReturn

_OLDEST_KERNEL = (5, 8)
"""The first to tell when the last process under a filter has ended."""
_FIRST_UNINTERRUPTED = (5, 19)
"""The first in which a signal does not fail a call that we are looking at."""
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS = {  # On each architecture. Arm has only the newer form of each call.
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "execve": (59, 221),
    "execveat": (322, 281),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "link": (86, None),
    "linkat": (265, 37),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "chdir": (80, 49),
    "seccomp": (317, 277),
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _SPEC_ALLOW, _UNINTERRUPTED = 1, 8, 4, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _WAKE_ON_THIS_CORE = 1
_SET_DEATH_SIGNAL, _SET_NO_NEW_PRIVILEGES = 1, 38
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_LONGEST_PATH = 4096


class Stopped(NamedTuple):
    """A thread that waits at a system call."""

    thread: int
    call: str
    arguments: tuple[int, ...]

    def memory(self, argument: int, size: int) -> bytes:
        """What an argument points to. It is cut short where the thread's memory ends."""
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, self.arguments[argument])
        finally:
            os.close(descriptor)

    def text(self, argument: int) -> bytes:
        return self.memory(argument, _LONGEST_PATH).partition(b"\0")[0] if self.arguments[argument] else b""


def supervise(calls: Collection[str], look: Callable[[Stopped], None]) -> bool:
    """Forks, and returns only in the child: whether its calls are stopped.

    The parent runs `look` on each call, and ends as the child does. It has to be the parent, as most systems let only
    an ancestor read a process's memory.
    """
    if not _is_supported():
        return False
    column = list(_ARCHITECTURES).index(platform.machine())
    numbers = {name: number for name, each in _NUMBERS.items() if (number := each[column]) is not None}
    names = {number: name for name, number in numbers.items() if name in calls}
    libc = ctypes.CDLL(None, use_errno=True)
    ours, theirs = socket.socketpair()
    if child := os.fork():
        theirs.close()
        _stand_by(child, ours, names, look)
    _prctl(libc, _SET_DEATH_SIGNAL, signal.SIGKILL)
    with ours, theirs:
        if (listener := _install(libc, numbers["seccomp"], names)) < 0:
            return False
        # Until this arrives, to open a file is to wait for ever. `socket.send_fds` may import a module.
        theirs.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))])
        os.close(listener)
    return True


def _is_supported() -> bool:
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES or sys.maxsize < 2**32:
        return False
    return _kernel() >= _OLDEST_KERNEL


def _kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


def _prctl(libc: ctypes.CDLL, option: int, value: int) -> None:
    libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _install(libc: ctypes.CDLL, seccomp: int, numbers: Collection[int]) -> int:
    """The descriptor that hears of the calls, or -1, as in a sandbox that has a listener of its own."""
    count = len(numbers)
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, count + 1, _ARCHITECTURES[platform.machine()]),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, count - index, 0, number) for index, number in enumerate(numbers)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    # Without the second flag, older kernels slow a filtered process down as they do a sandbox.
    flags = _NEW_LISTENER | _SPEC_ALLOW | (_UNINTERRUPTED if _kernel() >= _FIRST_UNINTERRUPTED else 0)
    arguments = (*map(ctypes.c_long, (seccomp, _SET_FILTER, flags)), header)
    if (listener := libc.syscall(*arguments)) < 0 and ctypes.get_errno() == errno.EACCES:
        _prctl(libc, _SET_NO_NEW_PRIVILEGES, 1)
        listener = libc.syscall(*arguments)
    return int(listener)


def _stand_by(child: int, channel: socket.socket, names: dict[int, str], look: Callable[[Stopped], None]) -> NoReturn:
    try:
        listeners = socket.recv_fds(channel, 1, 1)[1]
        if listeners:
            _serve(listeners[0], names, look, until=child)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        # A daemon that the child has left behind could open no file without us.
        if listeners and not _is_unused(listeners[0]) and not os.fork():
            os.setsid()
            _serve(listeners[0], names, lambda _: None)
            os._exit(0)
        if code < 0:
            _die_of(-code)
        os._exit(code)
    finally:
        os._exit(1)


def _serve(listener: int, names: dict[int, str], look: Callable[[Stopped], None], until: int | None = None) -> None:
    """Returns when the process `until` has ended, or every process under the filter."""
    import fcntl

    with contextlib.suppress(OSError):  # Since Linux 6.6.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    events = select.poll()
    events.register(listener, select.POLLIN)
    if until is not None:
        ended, waker = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(waker)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        events.register(ended, select.POLLIN)
    while until is None or not os.waitid(os.P_PID, until, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        for descriptor, event in events.poll():
            if descriptor != listener:
                os.read(descriptor, 4096)
            elif not event & select.POLLIN:
                return
            else:
                # The thread is gone if a signal has ended or interrupted it.
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
                    ticket, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
                    look(Stopped(thread, names[number], tuple(arguments)))
                    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, 0, _CONTINUE))


def _is_unused(listener: int) -> bool:
    events = select.poll()
    events.register(listener, select.POLLHUP)
    return bool(events.poll(0))


def _die_of(number: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
