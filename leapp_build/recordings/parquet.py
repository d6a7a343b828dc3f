"""Parquet, with the names and pictures of LeRobot's data sets."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from leapp_build.recordings.log import Cells, Column, Log, Table, optional

LEROBOT_INFO = Path("meta", "info.json")
_BATCH_BYTES, _MOST_ROWS_AT_ONCE = 4 << 20, 1024


def read_parquet(path: str) -> Iterator[Log]:
    parquet = optional("pyarrow.parquet", "parquet", path)
    # Opened here, where a build sees it being read.
    with open(path, "rb") as file:
        yield _Parquet(path, parquet.ParquetFile(file, buffer_size=_BATCH_BYTES, pre_buffer=False))


class _Parquet(Table):
    def __init__(self, path: str, file: Any) -> None:
        super().__init__(path, file.schema_arrow.names)
        self._file, self._features = file, _lerobot_features(Path(path))

    def describe(self, column: str) -> Column:
        kind = self._file.schema_arrow.field(column).type
        if any(kind.field(index).name == "bytes" for index in range(kind.num_fields)):
            return Column(form="picture")
        feature = self._features.get(column, {})
        names = feature.get("names")
        if isinstance(names, Mapping):  # {"motors": [...]}
            names = next(iter(names.values()), None)
        fits = isinstance(names, list) and [len(names)] == list(feature.get("shape", ()))[-1:]
        return Column(tuple(map(str, names)) if fits else ())

    def cells(self, columns: Sequence[str]) -> Iterator[Cells]:
        facts = self._file.metadata
        size = sum(facts.row_group(index).total_byte_size for index in range(facts.num_row_groups))
        count = min(max(_BATCH_BYTES * facts.num_rows // max(size, 1), 1), _MOST_ROWS_AT_ONCE)
        batches = self._file.iter_batches(count, columns=list(columns), use_threads=False)
        rows = (values for batch in batches for values in zip(*map(batch.column, columns), strict=True))
        for row, values in enumerate(rows):
            yield Cells(self.place(row), dict(zip(columns, map(_cell, values), strict=True)))


def _cell(scalar: Any) -> Any:
    if hasattr(scalar.type, "storage_type") and scalar.is_valid:
        scalar = scalar.value
    if not scalar.is_valid:
        return None
    if hasattr(scalar.type, "value_type") and hasattr(scalar, "values"):
        if (values := scalar.values).null_count:
            return None
        return list(map(_cell, values)) if values.type.num_fields else values.to_numpy(zero_copy_only=False)
    value = scalar.as_py()
    if isinstance(value, dict) and "bytes" in value:
        from PIL import Image

        return value["bytes"] and np.asarray(Image.open(io.BytesIO(value["bytes"])))
    return value


def _lerobot_features(path: Path) -> Mapping[str, Any]:
    """A data set keeps its files in `data/chunk-000/`, beside `meta/`."""
    for folder in path.parents[:3]:
        if (info := folder / LEROBOT_INFO).is_file():
            return dict(json.loads(info.read_bytes()).get("features", {}))
    return {}
