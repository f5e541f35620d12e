"""Arrays seen as grids of `Lanes`, and reading the user's columns where they lie.

A grid is a bare pointer and a row width: no bounds, no reference count, so it costs nothing in an inner loop. It is
valid as long as its array is, which is why kernels allocate nothing and take all their memory from the caller.
In an interpreted kernel it is a `_CheckedGrid`, which does have bounds.
"""

import ctypes
import operator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from clogit.engine.jit import BYTE_POINTER, declare_function, intrinsic, pack_struct, stack_slot, unpack_tuple
from clogit.engine.kernels.lanes import COMPLEX, LANES, NUMBERS, PART, REAL, VALUES, VECTOR, pack_complex

Grid: TypeAlias = Any

# The dtypes that `gather` reads without a copy. A column's position in this tuple is its `kind`.
COLUMN_DTYPES = tuple(map(np.dtype, ("f8", "bool", "i8", "f4", "i4", "i1")))
_WORD = ir.IntType(64)
_COLUMN_SCALARS = (ir.DoubleType(), ir.IntType(8), _WORD, ir.FloatType(), ir.IntType(32), ir.IntType(8))


class GridType(types.Type):  # type: ignore[misc]
    """`grid[i, j]` and `grid[i]`, which is `grid[i, 0]`, are of type `element`, stored as `scalar`."""

    def __init__(self, element: Any, scalar: Any) -> None:
        self.element, self.scalar = element, scalar
        super().__init__(f"Grid({element}, {scalar})")


@register_model(GridType)
class _GridModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: GridType) -> None:
        super().__init__(manager, kind, [("data", types.CPointer(kind.scalar)), ("width", types.intp)])


class _CheckedGrid:
    def __init__(self, element: Any, array: Any, start: int, width: int) -> None:
        if start < 0:
            raise IndexError("A grid starts before its array.")
        self.numbers = np.frombuffer(array, array.dtype)[LANES * start :].data
        self.width, self.size, self._vector = int(width), NUMBERS[element], VALUES.get(element)
        self._is_float64, self._bytes = array.dtype == np.float64, self.numbers.cast("B")

    def first(self, index: Any) -> int:
        row, column = index if type(index) is tuple else (index, 0)
        first: int = (int(row) * self.width + column) * self.size
        if 0 <= first <= len(self.numbers) - self.size and 0 <= column < self.width:
            return first
        raise IndexError(f"{index} lies outside a grid of {len(self.numbers)} numbers, {self.width} elements wide.")

    def __getitem__(self, index: Any) -> Any:
        first = self.first(index)
        if self._vector is None:
            return np.float64(self.numbers[first])
        if self._is_float64:
            return self._vector.from_buffer_copy(self._bytes, 8 * first)
        return self._vector(*self.numbers[first : first + self.size])

    def __setitem__(self, index: Any, value: Any) -> None:
        first = self.first(index)
        if self._vector is None:
            self.numbers[first] = value
        else:
            self._bytes[8 * first : 8 * (first + self.size)] = bytes(value)


def _grid_maker(element: Any) -> Any:
    def typer(_: Any, array: Any, start: Any, width: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            data = context.make_array(array)(context, builder, args[0]).data
            first = builder.gep(data, [builder.mul(args[1], _WORD(LANES))])
            return pack_struct(builder, [first, args[2]])

        is_contiguous = isinstance(array, types.Array) and array.layout == "C"
        return (GridType(element, array.dtype)(array, types.intp, types.intp), generate) if is_contiguous else None

    return intrinsic(partial(_CheckedGrid, element))(typer)


# grid(array, start, width): the array's numbers in eights, from eight number `start` on, `width` elements to a row.
grid, complex_grid, number_grid = map(_grid_maker, (REAL, COMPLEX, types.float64))


def _in_parts_in_python(whole: _CheckedGrid, column: int) -> _CheckedGrid:
    return _CheckedGrid(PART, whole.numbers.obj, column, whole.width * whole.size // NUMBERS[PART])


@intrinsic(_in_parts_in_python)
def in_parts(_: Any, whole: Any, column: Any) -> Any:
    """A grid of `Part`, which starts at `column` of real lanes. A complex column counts as two."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, width = (builder.extract_value(args[0], field) for field in range(2))
        first = builder.gep(data, [builder.mul(args[1], _WORD(LANES))])
        return pack_struct(builder, [first, builder.mul(width, _WORD(NUMBERS[whole.element] // NUMBERS[PART]))])

    return GridType(PART, whole.scalar)(whole, types.intp), generate


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Where the one or two vectors of an element lie."""
    kind, index_kind = signature.args[:2]
    if isinstance(index_kind, types.BaseTuple):
        pairs = zip(unpack_tuple(builder, args[1]), index_kind, strict=True)
        row, column = (context.cast(builder, *pair, types.intp) for pair in pairs)
    else:
        row, column = context.cast(builder, args[1], index_kind, types.intp), _WORD(0)
    data, width = (builder.extract_value(args[0], field) for field in range(2))
    numbers, scalar = NUMBERS[kind.element], context.get_data_type(kind.scalar)
    first = builder.mul(builder.add(builder.mul(row, width), column), _WORD(numbers))
    stored = (ir.VectorType(scalar, min(numbers, LANES)) if numbers > 1 else scalar).as_pointer()
    starts = (builder.add(first, _WORD(part)) for part in range(0, numbers, LANES))
    return [builder.bitcast(builder.gep(data, [start]), stored) for start in starts]


def _as_floats(builder: Any, vector: Any) -> Any:
    scalar = getattr(vector.type, "element", vector.type)
    if isinstance(scalar, ir.IntType):
        return builder.sitofp(vector, VECTOR)
    return vector if scalar == ir.DoubleType() else builder.fpext(vector, VECTOR)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    parts = [_as_floats(builder, builder.load(at, align=1)) for at in _addresses(context, builder, signature, args)]
    return pack_complex(builder, *parts) if len(parts) == 2 else parts[0]


def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    parts = unpack_tuple(builder, args[2]) if signature.args[2] == COMPLEX else [args[2]]
    for part, at in zip(parts, _addresses(context, builder, signature, args), strict=True):
        builder.store(part, at, align=1)
    return context.get_dummy_value()


type_callable(operator.getitem)(lambda _: lambda grid, index: grid.element if isinstance(grid, GridType) else None)
type_callable(operator.setitem)(
    lambda _: lambda grid, index, value: types.none if isinstance(grid, GridType) and value == grid.element else None
)
lower_builtin(operator.getitem, GridType, types.Any)(_load)
lower_builtin(operator.setitem, GridType, types.Any, types.Any)(_store)


@intrinsic(lambda base, place: None)
def prefetch(_: Any, base: Any, place: Any) -> Any:
    """Start to bring into cache a grid's element at index `place`, or the byte at `place` past an address.

    It is only a hint, so the place may lie past the end.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(base, GridType):
            address = builder.bitcast(_addresses(context, builder, signature, args)[0], BYTE_POINTER)
        else:
            address = builder.inttoptr(builder.add(*args), BYTE_POINTER)
        flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # to read, into the second level, as data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        builder.call(declare_function(builder.module, kind, "llvm.prefetch.p0"), [address, *flags])
        return context.get_dummy_value()

    return types.none(base, place), generate


def _gather_in_python(address: int, stride: int, kind: int, rows: _CheckedGrid, slab: int) -> Any:
    first, dtype = rows.first(slab), COLUMN_DTYPES[kind]
    places = [int(address) + int(stride) * row for row in rows.numbers[first : first + LANES]]
    values = b"".join(ctypes.string_at(place, dtype.itemsize) for place in places)
    return VALUES[REAL].from_buffer_copy(np.frombuffer(values, dtype).astype(float))


@intrinsic(_gather_in_python)
def gather(_: Any, address: Any, stride: Any, kind: Any, rows: Any, slab: Any) -> Any:
    """The values at rows `rows[slab]` (a grid of int32) of the column that starts at `address`, as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, step, which, row_grid, position = args
        first = builder.gep(builder.extract_value(row_grid, 0), [builder.mul(position, _WORD(LANES))])
        indices = (builder.sext(builder.load(builder.gep(first, [_WORD(k)])), _WORD) for k in range(LANES))
        places = [builder.add(start, builder.mul(index, step)) for index in indices]
        result = stack_slot(builder, VECTOR)
        cases, done = [builder.append_basic_block() for _ in COLUMN_DTYPES], builder.append_basic_block()
        switch = builder.switch(which, cases[0])
        for code, (case, scalar) in enumerate(zip(cases, _COLUMN_SCALARS, strict=True)):
            switch.add_case(_WORD(code), case)
            builder.position_at_end(case)
            vector = ir.Constant(ir.VectorType(scalar, LANES), ir.Undefined)
            for k, place in enumerate(places):
                value = builder.load(builder.inttoptr(place, scalar.as_pointer()), align=1)
                vector = builder.insert_element(vector, value, _WORD(k))
            builder.store(_as_floats(builder, vector), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return REAL(types.intp, types.intp, types.intp, rows, types.intp), generate
