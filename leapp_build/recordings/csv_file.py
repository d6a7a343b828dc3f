"""CSV, as programs and spreadsheets write it."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from leapp_build.errors import RecordingError
from leapp_build.recordings.log import SURVEYED, Cells, Log, Table

_LONGEST_CELL = 1 << 28
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")
"""And not a spreadsheet's error, such as `#N/A`."""
_WORDS = {"true": True, "false": False}
_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " "})


def read_csv(path: str) -> Iterator[Log]:
    csv.field_size_limit(_LONGEST_CELL)
    yield _Csv(path)


class _Csv(Table):
    """The header is the last line above the numbers. Without one, the columns are named `0`, `1` and so on."""

    is_flat = True

    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, encoding="utf-8-sig", newline="") as file:
            head = "".join(itertools.islice(file, SURVEYED))
        unquoted = [line for line in re.sub(r'"[^"]*"', "", head).splitlines() if line.strip()]
        found = (each for each in "\t;|," if 2 * sum(each in line for line in unquoted) > len(unquoted))
        self._delimiter = next(found, " ")
        lines = list(itertools.islice(self._lines(), SURVEYED))
        width = Counter(len(cells) for _, cells in lines[::-1]).most_common(1)[0][0] if lines else 0
        numbered = [str(index) for index in range(width)]
        # pandas writes such numbers as the header of unnamed columns.
        is_pandas = width > 2 and lines[0][1] in (["", *numbered[:-1]], numbered)
        first = next((at for at, (_, cells) in enumerate(lines) if at >= is_pandas and self._is_data(cells)), None)
        if first is None:
            raise RecordingError(f"{path} has no rows of numbers", hint="give a header, and a line for each tick")
        above = [cells for _, cells in lines[:first] if len(cells) > 1 or width == 1]
        # A line of units under the header repeats itself.
        above = [cells for cells in above if len(set(cells)) == len(cells) == width] or above
        header = [re.sub(r"^[#%]\s*", "", name) for name in above[-1]] if above else numbered
        self._header, self._first_line = [name for name in header if name or self._delimiter != " "], lines[first][0]
        super().__init__(path, dict.fromkeys(filter(None, self._header)))

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        with open(self._path, encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=self._delimiter, skipinitialspace=True)
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield reader.line_num, stripped if self._delimiter != " " else list(filter(None, stripped))

    def _is_data(self, cells: Sequence[str]) -> bool:
        """A title may hold a number, such as `Run,3`, but then it starts with a word."""
        numbers = [not isinstance(self._value(cell), str) for cell in cells if cell]
        return numbers[0] or 2 * sum(numbers) > len(numbers) or (cells[0][:1].isdigit() and any(numbers))

    def _value(self, text: str) -> Any:
        """The text itself if it is no number, and no list of numbers."""
        if not text.isascii():
            text = text.translate(_SPELLINGS)
        try:
            if text[0] == "[" or (text[0] == "(" and "," in text and self._delimiter == ","):
                return [float(each) for each in re.split(r"[\s,]+", re.sub(r"[][()]", " ", text).strip())]
            if "_" in text:  # Python would read 1_0 as 10.
                return text
            if text.isdecimal():
                return int(text)
            return float(text.replace(",", ".") if self._delimiter != "," else text)
        except ValueError:
            return _WORDS.get(text.lower(), text)

    def cells(self, columns: Sequence[str]) -> Iterator[Cells]:
        if twice := [name for name in columns if self._header.count(name) > 1]:
            raise RecordingError(f"{self.title} has two columns named `{twice[0]}`", hint="rename one")
        places = {name: self._header.index(name) for name in columns}
        lines = (each for each in self._lines() if each[0] >= self._first_line and not _COMMENT.match(each[1][0]))
        for row, (line, cells) in enumerate(lines):
            place = f"row {row} (line {line}) of {self.title}"
            if len(cells) <= max(places.values()) or any(cells[len(self._header) :]):
                problem = f"{place} has {len(cells)} cells, and the header has {len(self._header)}"
                raise RecordingError(problem, hint="mend that line, or remove it if the log was cut short there")
            yield Cells(place, {name: self._value(cells[at]) if cells[at] else None for name, at in places.items()})
