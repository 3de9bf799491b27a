"""Parquet files, Arrow files or an Arrow dataset as the batches of one table."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..lazy import need
from .frames import STORED_INDEX, decimals_as_floats, decoded, is_instance
from .listing import Listing, list_files, open_logged_table, read_keys

BATCH_ROWS = 1 << 16
READ_BYTES = 1 << 16  # of each column at a time, so that a large row group is never held whole
ARROW_SUFFIXES = (".feather", ".arrow", ".ipc")
PARQUET_SUFFIXES = (".parquet", ".pq")
_PANDAS_TYPES = {"unicode": "string", "object": "string", "date": "date32", "bool": "bool", "float64": "float64"}


def _common_type(first: Any, second: Any) -> Any:
    """A column is categorical if it is so in every file that has values in it."""
    arrow = need("pyarrow", "cli")
    types = arrow.types
    if first == second or arrow.null() in (first, second):
        return second if first == arrow.null() else first
    if types.is_dictionary(first) and types.is_dictionary(second):
        common = _common_type(first.value_type, second.value_type)
        return arrow.dictionary(arrow.int32(), common, first.ordered and second.ordered)
    pair = [decoded(arrow.array([], x.value_type if types.is_dictionary(x) else x)).type for x in (first, second)]
    if all(types.is_timestamp(x) or types.is_date(x) for x in pair):
        zones = [getattr(x, "tz", None) for x in pair]
        if any(zones) != all(zones):
            raise ValueError("only some of its times have a zone")
        return arrow.timestamp("us", zones[0])
    if sum(map(types.is_decimal, pair)) == 1 and any(types.is_integer(x) or types.is_floating(x) for x in pair):
        return arrow.float64()
    return arrow.unify_schemas([arrow.schema({"": x}) for x in pair], promote_options="permissive").types[0]


def _converted(column: Any, kind: Any) -> Any:
    arrow = need("pyarrow", "cli")
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return arrow.nulls(len(column), kind)
    if arrow.types.is_decimal(column.type) and kind == arrow.float64():
        return decimals_as_floats(column)
    is_safe = not arrow.types.is_timestamp(kind)  # Nanoseconds are cut off.
    return (column if arrow.types.is_dictionary(kind) else decoded(column)).cast(kind, is_safe)


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, NotImplementedError, OSError) as error:
        raise ValueError(f"{place}: {str(error)[:300]}") from None


def _pandas_type(column: dict[str, Any]) -> Any:
    """The Arrow type of a column that pandas has moved from a file into its path, where that is plain."""
    name = column["pandas_type"]
    alias = name if name.lstrip("u").startswith("int") else _PANDAS_TYPES.get(name)
    return alias and need("pyarrow", "cli").type_for_alias(alias)


class Files:
    """A column that some files lack is missing in their rows. The keys of `key=value` folders are columns too."""

    def __init__(self, listing: Listing, declared: Mapping[str, Any], known: Mapping[str, Any]) -> None:
        self.filesystem, self.declared, key_types = listing.filesystem, declared, {**known, **declared}
        self.holders: dict[str, dict[Any, list[str]]] = defaultdict(dict)  # by column, the files of each type
        self.index: set[str] = set()
        self.files: list[str] = []
        noted: dict[str, Any] = {}
        for file in listing.files:
            with _naming(file), self._opened(file) as (schema, has_rows, _):
                if has_rows or not (self.files or file != listing.files[-1]):
                    self._take_schema(file, schema)
                    noted = {x["name"]: x for x in (schema.pandas_metadata or {}).get("columns", ())} | noted
        all_keys, self.keys = [*map(listing.keys_of, self.files)], {}
        for name in dict.fromkeys(itertools.chain(*all_keys)):
            if sum(map(len, self.holders[name].values())) == len(self.files):
                continue  # The files hold it too.
            kind = key_types.get(name) or next(iter(self.holders[name]), name in noted and _pandas_type(noted[name]))
            with _naming(f"the key {name!r}"):
                self.keys[name] = read_keys([keys.get(name) for keys in all_keys], kind or None)
            self.holders[name].setdefault(self.keys[name].type, self.files[:1])
        self.outer = listing.outer_keys().keys() & self.keys.keys()
        self.names = [*self.holders]

    @contextlib.contextmanager
    def _opened(self, file: str, columns: Sequence[str] = ()) -> Iterator[tuple[Any, bool, Iterator[Any]]]:
        """A file's schema, whether it has rows, and its batches with at least those of the columns that it has."""
        with self.filesystem.open_input_file(file) as stream:
            if file.lower().endswith(ARROW_SUFFIXES):
                reader = need("pyarrow", "cli").ipc.open_file(stream)
                yield reader.schema, reader.num_record_batches, map(reader.get_batch, range(reader.num_record_batches))
            else:  # Spark's timestamps reach beyond what nanoseconds can count.
                options = {"pre_buffer": False, "buffer_size": READ_BYTES, "coerce_int96_timestamp_unit": "us"}
                reader = need("pyarrow.parquet", "cli").ParquetFile(stream, **options)
                batches = reader.iter_batches(BATCH_ROWS, columns=[*columns], use_threads=False)
                yield reader.schema_arrow, reader.metadata.num_rows, batches

    def _take_schema(self, file: str, schema: Any) -> None:
        for name, count in Counter(schema.names).items():
            if count > 1:
                raise ValueError(f"{count} columns are named {name!r}")
        self.files.append(file)
        self.index |= index_of(schema)
        for name, kind in zip(schema.names, schema.types, strict=True):
            self.holders[name].setdefault(kind, []).append(file)

    def _has_values(self, file: str, name: str) -> bool:
        with _naming(file), self._opened(file, [name]) as (schema, _, batches):
            return name not in schema.names or any(batch[name].null_count < len(batch) for batch in batches)

    def type_of(self, name: str) -> Any:
        """Files without a value in the column have no say."""
        if name in self.declared:
            return self.declared[name]
        holders = self.holders[name]
        if len(holders) > 1:
            holders = {x: files for x, files in holders.items() if any(self._has_values(file, name) for file in files)}
        common = next(iter(holders or self.holders[name]))
        for kind, files in holders.items():
            with _naming(f"{files[0]}: column {name!r} is {kind}, but {common} in the files before"):
                common = _common_type(common, kind)
        return common

    def batches(self, columns: Sequence[str], condition: Any, tested: list[str]) -> Iterator[Any]:
        """`tested` are the columns that `condition` may read."""
        arrow, types = need("pyarrow", "cli"), {name: self.type_of(name) for name in [*columns, *tested]}

        def column(batch: Any, k: int, name: str) -> Any:
            with _naming(f"column {name!r}"):
                if name in batch.schema.names:
                    return _converted(batch[name], types[name])
                own = self.keys[name][k : k + 1] if name in self.keys else arrow.nulls(1)
                return _converted(own, types[name]).take(arrow.repeat(0, len(batch)))

        for k, file in enumerate(self.files):
            keys = {name: self.keys[name][k : k + 1] for name in tested if name in self.keys}
            if 0 < len(keys) == len(tested) and not len(arrow.table(keys).filter(condition)):
                continue
            with _naming(file), self._opened(file, [*types]) as (_, _, batches):
                for whole in batches:
                    for batch in (whole.slice(first, BATCH_ROWS) for first in range(0, len(whole), BATCH_ROWS)):
                        table = arrow.table({name: column(batch, k, name) for name in types})
                        yield table if condition is None else table.filter(condition).select([*columns])


def index_of(schema: Any) -> set[str]:
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in stored or STORED_INDEX.fullmatch(name)}


class Folder:
    """A path, a URI, a glob, a list of files, or an Arrow dataset.

    `index` lists the columns that are no features unless they are named: an index that pandas or Dask stored, and the
    keys that all files share because the path is one partition. `key_types` declares the types of some keys, and
    those in `known` hold for the keys that only the paths have.
    """

    def __init__(self, source: Any, key_types: Any = None, known: Mapping[str, Any] | None = None) -> None:
        arrow = need("pyarrow", "cli")
        self.condition: Any = None
        self.dataset = source if is_instance(source, "pyarrow.dataset", "Dataset") else None
        self.title = "the dataset" if self.dataset else str(source)[:200]
        if not self.dataset:
            listing = list_files(source)
            self.dataset = open_logged_table(source, listing)
        if self.dataset and key_types:
            raise ValueError(f"key_types is for plain folders; {self.title} has its own types")
        if self.dataset:
            self.names, self.index = self.dataset.schema.names, index_of(self.dataset.schema)
            return
        if not listing.files:
            raise ValueError(f"{self.title} holds no Parquet or Arrow files")
        with _naming("key_types"):
            declared = {name: arrow.field("", kind).type for name, kind in (key_types or {}).items()}
        self.files = Files(listing, declared, known or {})
        self.names, self.index = self.files.names, self.files.index | self.files.outer

    def check_columns(self, names: Sequence[str]) -> None:
        for name in (name for name in names if name not in self.names):
            raise ValueError(f"{self.title} has no column {name!r}; it has {self.names[:30]}")

    def type_of(self, name: str) -> Any:
        return self.dataset.schema.field(name).type if self.dataset else self.files.type_of(name)

    def keep(self, condition: Any) -> None:
        """Leave out the rows that fail an Arrow expression, or a list of tuples as `pandas.read_parquet` takes."""
        with _naming("filter"):
            condition = need("pyarrow.parquet", "cli").filters_to_expression(condition)
            self.condition = condition if self.condition is None else self.condition & condition
            columns = {name: self.type_of(name) for name in self._tested()}
            need("pyarrow", "cli").schema(columns).empty_table().filter(condition)

    def _tested(self) -> list[str]:
        text = "" if self.condition is None else str(self.condition)
        return [name for name in self.names if text and name in text]

    def has_more_rows(self, n_rows: int) -> bool:
        return any(count > n_rows for count in itertools.accumulate(map(len, self.batches(self.names[:1]))))

    def batches(self, columns: Sequence[str]) -> Iterator[Any]:
        """Arrow tables of the given columns, all of the same types, and none empty."""
        if not self.dataset:
            return filter(len, self.files.batches(columns, self.condition, self._tested()))
        scan = functools.partial(self.dataset.to_batches, columns=[*columns], filter=self.condition, use_threads=False)
        batches = scan(batch_size=BATCH_ROWS, batch_readahead=1, fragment_readahead=1)
        return map(need("pyarrow", "cli").table, filter(len, batches))
