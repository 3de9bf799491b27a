"""Parquet or Arrow files as the batches of one table."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..lazy import need
from .frames import STORED_INDEX, decoded

BATCH_ROWS = 1 << 16
READ_BYTES = 1 << 16  # of each column at a time, so that a large row group is never held whole
ARROW_SUFFIXES = (".feather", ".arrow", ".ipc")
PARQUET_SUFFIXES = (".parquet", ".pq")


def _common_type(first: Any, second: Any) -> Any:
    """A column is categorical if it is so in every file that has values in it."""
    arrow = need("pyarrow", "cli")
    if first == second or arrow.null() in (first, second):
        return second if first == arrow.null() else first
    are_coded = [*map(arrow.types.is_dictionary, (first, second))]
    values = [kind.value_type if is_coded else kind for kind, is_coded in zip((first, second), are_coded, strict=True)]
    schemas = [arrow.schema({"": decoded(arrow.array([], kind)).type}) for kind in values]
    common = arrow.unify_schemas(schemas, promote_options="permissive").types[0]
    return arrow.dictionary(arrow.int32(), common, first.ordered and second.ordered) if all(are_coded) else common


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, NotImplementedError, OSError) as error:
        raise ValueError(f"{place}: {str(error)[:300]}") from None


class Folder:
    """A file, a list of files, or a folder. The keys of Hive's `key=value` folders are columns too.

    `types` has the columns in the first file's order. `index` lists those that pandas or Dask stored as an index.
    """

    def __init__(self, path: Any) -> None:
        arrow, datasets = need("pyarrow", "cli"), need("pyarrow.dataset", "cli")
        source: Any = os.fspath(path) if isinstance(path, str | os.PathLike) else [*map(os.fspath, path)]
        # With a schema given, no file is opened, so one listing serves both formats.
        listed = datasets.dataset(source, arrow.schema([]))
        self.files: list[str] = listed.files
        self.filesystem = listed.filesystem
        if not self.files:
            raise ValueError(f"{source} holds no Parquet or Arrow files")
        self.types: dict[str, Any] = {}
        self.index: set[str] = set()
        self.keys: list[dict[str, Any]] = [{} for _ in self.files]
        key_types = {}
        if isinstance(source, list) or not os.path.isfile(source):
            with _naming(self.files[0]):
                keyed = datasets.dataset(source, format=self._format(self.files[0]), partitioning="hive")
            self.keys = [datasets.get_partition_keys(x.partition_expression) for x in keyed.get_fragments()]
            key_types = {name: keyed.schema.field(name).type for keys in self.keys for name in keys}
        for file, keys in zip(self.files, self.keys, strict=True):
            with _naming(file), self._opened(file) as (schema, _):
                self._take_schema(schema, {name: key_types[name] for name in keys})

    @staticmethod
    def _format(file: str) -> str:
        return "ipc" if file.lower().endswith(ARROW_SUFFIXES) else "parquet"

    @contextlib.contextmanager
    def _opened(self, file: str, columns: Sequence[str] = ()) -> Iterator[tuple[Any, Iterator[Any]]]:
        """A file's schema, and its batches with at least those of the columns that it has."""
        with self.filesystem.open_input_file(file) as stream:
            if self._format(file) == "ipc":
                reader = need("pyarrow", "cli").ipc.open_file(stream)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = need("pyarrow.parquet", "cli").ParquetFile(stream, pre_buffer=False, buffer_size=READ_BYTES)
                yield reader.schema_arrow, reader.iter_batches(BATCH_ROWS, columns=[*columns], use_threads=False)

    def _take_schema(self, schema: Any, key_types: dict[str, Any]) -> None:
        for name, count in Counter(schema.names).items():
            if count > 1:
                raise ValueError(f"{count} columns are named {name!r}")
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index |= {name for name in schema.names if name in stored or STORED_INDEX.fullmatch(name)}
        types = key_types | dict(zip(schema.names, schema.types, strict=True))
        for name in sorted((types.keys() ^ (self.types or types).keys()) - self.index):
            raise ValueError(f"it {'has' if name in types else 'lacks'} the column {name!r}, unlike {self.files[0]}")
        for name in dict.fromkeys([*schema.names, *key_types]):
            with _naming(f"column {name!r} is {types[name]}, but {self.types.get(name)} in the files before"):
                self.types[name] = _common_type(self.types.get(name, types[name]), types[name])

    def has_more_rows(self, n_rows: int) -> bool:
        return any(count > n_rows for count in itertools.accumulate(map(len, self.batches([*self.types][:1]))))

    def batches(self, columns: Sequence[str]) -> Iterator[Any]:
        """Arrow tables of the given columns, all of the same types."""
        arrow = need("pyarrow", "cli")

        def column(batch: Any, keys: dict[str, Any], name: str) -> Any:
            kind = self.types[name]
            with _naming(f"column {name!r}"):
                if name not in batch.schema.names:
                    return arrow.repeat(arrow.scalar(keys.get(name), kind), len(batch))
                is_kept = batch[name].type == kind or arrow.types.is_dictionary(kind)
                return (batch[name] if is_kept else decoded(batch[name])).cast(kind)

        for file, keys in zip(self.files, self.keys, strict=True):
            with _naming(file), self._opened(file, columns) as (_, batches):
                for whole in batches:
                    for batch in (whole.slice(first, BATCH_ROWS) for first in range(0, len(whole), BATCH_ROWS)):
                        yield arrow.table({name: column(batch, keys, name) for name in columns})
