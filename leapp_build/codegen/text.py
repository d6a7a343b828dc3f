"""Names, strings, comments and numbers as C spells them. Users' text enters the generated code only through here."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from anyascii import anyascii

from leapp_build.ir.tensors import Array

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true
    try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_LOWER_CASE_MACROS = """
    complex errno far i386 imaginary interface linux math_errhandling mips near noreturn small stderr stdin stdout unix
"""
_TAKEN = re.compile(
    "|".join([*_KEYWORDS.split(), *_LOWER_CASE_MACROS.split()])
    + r"|I|[A-Z][A-Z0-9_]+|[A-Z]+_\w+|(PRI|SCN)\w+|(u?int\d+|w?char\d*|size)_t"
)
"""Any header may define a name in capitals as a macro."""
_TAKEN_FILES = """
    alloca assert complex ctype dirent dlfcn elf endian err errno error example fcntl features fenv float getopt glob
    inttypes io limits link locale malloc math memory poll process pthread regex sched search semaphore setjmp signal
    stdarg stdatomic stdbool stddef stdint stdio stdlib string strings syscall termios threads time unistd values wait
    wchar wctype windows
"""
_LONGEST_NAME = 100
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_EXPONENTS = np.array([list(f"p{max(biased, 1) - 127:+04d}f,".encode()) for biased in range(256)], np.uint8)


def word(text: str) -> str:
    """Letters and digits with single underscores between them, starting with a letter."""
    joined = "_".join(re.findall("[A-Za-z0-9]+", anyascii(text)[:_LONGEST_NAME]))
    return joined if joined[:1].isalpha() else f"n{joined}"


def member_name(text: str) -> str:
    name = word(text)
    return f"{name}_" if _TAKEN.fullmatch(name) else name


def file_stem(name: str) -> str:
    """The folder is on the include path, so a header named `math.h` would hide the system's."""
    return f"{name}_policy" if name.lower() in _TAKEN_FILES.split() else name


def string(text: str) -> str:
    """In UTF-8. A question mark is escaped too, because it could begin a trigraph."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(at) if 32 <= at < 127 and at not in b'"\\?' else f"\\{at:03o}" for at in data) + '"'


def comment(text: object) -> str:
    """One line that can neither end a comment nor open one."""
    line = " ".join(re.sub(r"[^ -~]", " ", anyascii(str(text))).split())
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)


def literal(value: Any, dtype: str) -> str:
    if dtype == "bool":
        return "true" if value else "false"
    if "float" not in dtype:
        if dtype in ("int32", "int64") and value == np.iinfo(dtype).min:
            return f"{dtype.upper()}_MIN"
        return f"{value}u" if value >= 2**31 and dtype[0] == "u" else str(value)
    if not math.isfinite(value):
        return ("" if dtype == "float32" else "(double)") + {"inf": "INFINITY", "-inf": "-INFINITY"}.get(
            str(value), "NAN"
        )
    if dtype == "float64":
        return repr(float(value))
    return repr(float(np.format_float_scientific(np.float32(value), unique=True))) + "f"


def initializer(array: Array, indent: int = 4) -> str:
    """The elements between braces, a few to a line."""
    flat = array.reshape(-1) if array.size else np.zeros(1, array.dtype)
    if flat.size > 64 and flat.dtype == np.float32 and np.isfinite(flat).all():
        text, width = _hexadecimal(flat), 6 * 18
        lines = [text[at : at + width] for at in range(0, len(text), width)]
    else:
        items, count = [literal(each, flat.dtype.name) for each in flat], 6 if flat.dtype.kind == "f" else 16
        if len(items) <= count:
            return "{" + ", ".join(items) + "}"
        lines = [", ".join(items[at : at + count]) + "," for at in range(0, len(items), count)]
    return f"\n{' ' * (indent + 4)}".join(["{", *lines]) + f"\n{' ' * indent}}}"


def _hexadecimal(values: Array) -> str:
    """As ` 0x1.99999ap-004f,`, which is exact, and many times quicker than decimals both to write and to compile."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    exponents = (bits >> 23) & 0xFF
    text = np.empty((len(bits), 18), np.uint8)
    text[:, :5] = list(b" 0x1.")
    text[bits >> 31 == 1, 0] = ord("-")
    text[exponents == 0, 3] = ord("0")
    for digit in range(6):
        text[:, 5 + digit] = _HEX_DIGITS[((bits << 1) >> (20 - 4 * digit)) & 0xF]
    text[:, 11:] = _EXPONENTS[exponents]
    return text.tobytes().decode()
