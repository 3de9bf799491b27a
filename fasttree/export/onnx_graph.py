"""Writing an ONNX graph one operation at a time."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from .. import __version__
from ..data.schema import Schema
from ..kernels.jit import Array

ML = "ai.onnx.ml"
OLDEST, NEWEST = {"": 15, ML: 2}, {"": 21, ML: 5}
OPERATION_BYTES = 512  # a generous allowance for names and headers
MAX_BYTES = 2**31 - 1  # of a Protocol Buffers message


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"an ONNX file holds at most 2 GB, and this model needs over {n_bytes:,} bytes; "
            "fit fewer trees, or set max_depth or min_samples_leaf"
        )


def _size(value: Any) -> int:
    """The bytes of a tensor, or of a list of whole numbers, each of which takes a tag and 7 bits a byte."""
    if isinstance(value, list):
        numbers = np.array(value, np.int64)
        return 2 * len(numbers) + sum(int(np.count_nonzero(numbers >> bits)) for bits in (7, 14, 21, 28))
    if isinstance(value, tuple):
        return sum(len(x.encode()) + 4 if isinstance(x, str) else 5 for x in value)
    return value.nbytes if isinstance(value, np.ndarray) else 0


def read_opsets(target: Any) -> dict[str, int]:
    """The newest that we write within the target. One number stands for the release of ONNX that brought it."""
    given = {"": target} if isinstance(target, int) else dict(target or {})
    main = given.get("", NEWEST[""])
    opsets = {"": main, ML: 5 if main >= 21 else 3 if main >= 16 else 2} | given
    if opsets.keys() != NEWEST.keys() or not all(isinstance(x, int) and x >= OLDEST[k] for k, x in opsets.items()):
        raise ValueError(f"target_opset must be an int from 15, or a dict of at least {OLDEST}, but is {target!r}")
    return {"": min(main, NEWEST[""]), ML: min(opsets[ML], NEWEST[ML])}


class Graph:
    def __init__(self, onnx: Any, opsets: dict[str, int]) -> None:
        self.opsets = opsets
        self.helper = onnx.helper
        self.tensor = onnx.numpy_helper.from_array
        self.proto = onnx.GraphProto()
        self.n_bytes = 0

    def _count(self, n_bytes: int) -> None:
        """Before each addition, because Protocol Buffers cannot even measure a message that is too large."""
        self.n_bytes += n_bytes
        check_size(self.n_bytes)

    def _type(self, dtype: Any) -> int:
        return self.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _name(self, operand: str | Array) -> str:
        if isinstance(operand, str):
            return operand
        self.proto.initializer.append(self.tensor(operand, f"fasttree/constant{len(self.proto.initializer)}"))
        return self.proto.initializer[-1].name

    def add(
        self, operation: str, *operands: str | Array, result: str = "", n_outputs: int = 1, **attributes: Any
    ) -> str:
        """Operands are constants or earlier results. Returns the first result's name."""
        result = result or f"fasttree/{operation}{len(self.proto.node)}"
        self._count(OPERATION_BYTES + sum(map(_size, [*operands, *attributes.values()])))
        attributes = {name: self.tensor(x) if isinstance(x, np.ndarray) else x for name, x in attributes.items()}
        results = [result, *(f"{result}_{k}" for k in range(1, n_outputs))]
        self.proto.node.append(self.helper.make_node(operation, [*map(self._name, operands)], results, **attributes))
        return result

    def cast(self, operand: str, dtype: Any) -> str:
        return self.add("Cast", operand, to=self._type(dtype))

    def look_up(self, column: str, keys: Array, values: Array) -> str:
        """Each key replaced by its value, which is a whole number, and anything else by NaN."""
        if keys.dtype != object and self.opsets[ML] >= 4:
            tensors: Any = {"keys_tensor": keys, "values_tensor": values.astype(np.float64)}
            return self.add("LabelEncoder", column, domain=ML, default_tensor=np.array([np.nan]), **tensors)
        if keys.dtype != object and (keys.astype(np.float32) != keys).any():
            raise ValueError("float32 cannot hold the numbers of some categories; use target_opset=21")
        lists: Any = {"keys_strings" if keys.dtype == object else "keys_floats": tuple(keys.tolist())}
        column = column if keys.dtype == object else self.cast(column, np.float32)
        lists |= {"values_floats": tuple(values.astype(np.float64).tolist()), "default_float": np.nan}
        return self.cast(self.add("LabelEncoder", column, domain=ML, **lists), np.float64)

    def input(self, name: str, dtype: Any, shape: list[int | None]) -> str:
        self.proto.input.append(self.helper.make_tensor_value_info(name, self._type(dtype), shape))
        return name

    def output(self, name: str, operand: str, dtype: Any, shape: list[int | None]) -> None:
        name += "_" * any(name == x.name for x in self.proto.input)  # A column may have its name.
        self.add("Identity", operand, result=name)
        self.proto.output.append(self.helper.make_tensor_value_info(name, self._type(dtype), shape))

    def finish(self, name: str, schema: Schema) -> Any:
        self.proto.name = name
        opsets = [self.helper.make_opsetid(*pair) for pair in self.opsets.items()]
        producer = {"producer_name": "fasttree", "producer_version": __version__}
        version = self.helper.find_min_ir_version_for(opsets)
        model = self.helper.make_model(self.proto, opset_imports=opsets, ir_version=version, **producer)
        columns = {schema.name_of(j): schema.categories.get(j) for j in range(schema.n_features)}
        text = json.dumps(columns, default=str, ensure_ascii=False)
        self._count(len(text.encode()))
        self.helper.set_model_props(model, {"columns": text})
        return model
