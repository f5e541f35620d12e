"""Eight numbers that compute as one.

A `Lanes` value holds one quantity for eight strata, or for eight rows of one large stratum, in a vector register.
Kernels use it as they would a float, so they read as the scalar equations and yet never depend on the compiler's
vectoriser. LLVM splits the vectors on processors with narrower registers. Each operation rounds as it is written:
only `multiply_add` is fused, and infinities and NaN behave as usual.

Each primitive is written once, in LLVM. A compiled kernel inlines it. An interpreted one calls it as a small function
of its own, and so gets the same bits.
"""

import ctypes
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from clogit.engine.jit import HAS_AVX512, declare_function, intrinsic, machine_code, pack_array, unpack_tuple

LANES = 8
# A matrix product keeps nine sums at hand. AVX2 has room for that many only if each is half of a `Lanes`.
PARTS = 1 if HAS_AVX512 else 2

Lanes: TypeAlias = Any
ComplexLanes: TypeAlias = Any
Part: TypeAlias = Any  # the lanes that fill one register
Emitter: TypeAlias = Callable[..., Any]

VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_PART = ir.VectorType(ir.DoubleType(), LANES // PARTS)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_COMPLEX = ir.ArrayType(VECTOR, 2)


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's name for a real, complex or boolean vector."""


REAL, COMPLEX, MASK, PART = map(LanesType, ("Lanes", "ComplexLanes", "Mask", "Part"))
_STORAGE = {REAL: VECTOR, COMPLEX: _COMPLEX, MASK: ir.VectorType(ir.IntType(1), LANES), PART: _PART}
NUMBERS = {REAL: LANES, COMPLEX: 2 * LANES, MASK: 1, PART: LANES // PARTS, types.float64: 1}  # floats that each fills


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, _STORAGE[kind])


class _Value:
    """A vector in an interpreted kernel: a C array, whose operators are defined below."""

    __array_ufunc__ = None  # or NumPy's scalars would take it for an array
    storage: Any


VALUES: dict[Any, Any] = {
    kind: type(kind.name, (_Value, ctypes.c_double * NUMBERS[kind]), {"storage": storage})
    for kind, storage in _STORAGE.items()
}
_SCALARS = {ir.DoubleType(): ctypes.c_double * 1, ir.IntType(1): ctypes.c_bool * 1}


def _constant(value: float, kind: Any = VECTOR) -> Any:
    return ir.Constant(kind, [value] * LANES)


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks)))


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    kind = ir.FunctionType(vector, [vector] * len(operands))
    return builder.call(declare_function(builder.module, kind, f"llvm.{name}.v{vector.count}f64"), operands)


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(VECTOR, ir.Undefined), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A scalar operand stands for the same value in every lane."""
    is_scalar = isinstance(kind, types.Number)
    return _broadcast(builder, context.cast(builder, value, kind, types.float64)) if is_scalar else value


def _generator(emit: Emitter) -> Emitter:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return emit(builder, *(_widen(context, builder, *pair) for pair in zip(operands, signature.args, strict=True)))

    return generate


@cache
def _on_its_own(emit: Emitter, *classes: Any) -> tuple[Emitter, Any]:
    """`emit` as a C function of these classes of vector, or None for a scalar; and the class that it stores."""

    def emit_from_memory(builder: Any, *given: Any) -> Any:
        pairs = zip(given, classes, strict=True)
        return emit(builder, *(builder.load(at, align=1) if kind else _broadcast(builder, at) for at, kind in pairs))

    parameters = [kind.storage.as_pointer() if kind else ir.DoubleType() for kind in classes]
    address, storage = machine_code(parameters, emit_from_memory)
    result: Any = _SCALARS.get(storage) or next(kind for kind in VALUES.values() if kind.storage == storage)
    function = ctypes.PYFUNCTYPE(None)(address)
    if None in classes:  # vectors pass faster undeclared
        function.argtypes = [*(kind or ctypes.c_double for kind in classes), result]
    return function, result


def _interpreted(emit: Emitter) -> Emitter:
    known: dict[tuple[type, ...], tuple[Emitter, Any]] = {}

    def run(*operands: Any) -> Any:
        classes: tuple[Any, ...] = tuple(map(type, operands))
        if classes not in known:
            known[classes] = _on_its_own(emit, *(kind if kind in VALUES.values() else None for kind in classes))
        function, result = known[classes]
        function(*operands, value := result())
        return value if isinstance(value, _Value) else np.asarray(value)[0]

    return run


def _primitive(result: Any) -> Callable[[Emitter], Emitter]:
    """Turn `emit(builder, *vectors)` into a function of one to three vectors or scalars."""

    def define(emit: Emitter) -> Emitter:
        typers = (
            lambda _, a: (result(a), _generator(emit)),
            lambda _, a, b: (result(a, b), _generator(emit)),
            lambda _, a, b, c: (result(a, b, c), _generator(emit)),
        )
        return intrinsic(_interpreted(emit))(typers[emit.__code__.co_argcount - 2])

    return define


@_primitive(REAL)
def splat(builder: Any, scalar: Any) -> Any:
    return scalar


@_primitive(REAL)
def where(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(condition, if_true, if_false)


@_primitive(REAL)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger, or `a` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


@_primitive(REAL)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """The smaller, or `a` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)


@_primitive(REAL)
def absolute(builder: Any, a: Any) -> Any:
    return _llvm(builder, "fabs", a)


@_primitive(REAL)
def sqrt(builder: Any, a: Any) -> Any:
    return _llvm(builder, "sqrt", a)


@_primitive(REAL)
def floor(builder: Any, a: Any) -> Any:
    return _llvm(builder, "floor", a)


def polynomial(coefficients: list[float]) -> Emitter:
    """The function of x with these coefficients, lowest power first.

    Estrin's scheme lets the multiplications overlap. The first two terms carry the accuracy, and go by Horner's rule.
    """

    @_primitive(REAL)
    def evaluate(builder: Any, x: Any) -> Any:
        first, second, *terms = map(_constant, coefficients)
        power = x
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            sums = [_multiply_add(builder, high, power, low) for low, high in pairs]
            terms, power = sums + terms[2 * len(sums) :], builder.fmul(power, power)
        return _multiply_add(builder, _multiply_add(builder, terms[0], x, second), x, first)

    return evaluate


# Adding 2^52 moves a small whole number into the low bits of a float, and back, with no integer conversion.
_LOW_BITS, _BIAS, _MANTISSA_BITS = 2.0**52, 1023, 52


@_primitive(REAL)
def two_to_the(builder: Any, whole: Any) -> Any:
    """2 ** whole, for whole numbers from -1022 to 1023."""
    biased = builder.bitcast(builder.fadd(whole, _constant(_LOW_BITS + _BIAS)), _BITS)
    return builder.bitcast(builder.shl(biased, _constant(_MANTISSA_BITS, _BITS)), VECTOR)


@_primitive(REAL)
def binary_exponent(builder: Any, positive: Any) -> Any:
    """floor(log2(positive))."""
    biased = builder.lshr(builder.bitcast(positive, _BITS), _constant(_MANTISSA_BITS, _BITS))
    shifted = builder.or_(biased, builder.bitcast(_constant(_LOW_BITS), _BITS))
    return builder.fsub(builder.bitcast(shifted, VECTOR), _constant(_LOW_BITS + _BIAS))


@_primitive(REAL)
def evens(builder: Any, a: Any, b: Any) -> Any:
    """Lanes 0, 2, 4, 6 of `a`, then of `b`."""
    return _shuffle(builder, a, b, range(0, 2 * LANES, 2))


@_primitive(REAL)
def odds(builder: Any, a: Any, b: Any) -> Any:
    """Lanes 1, 3, 5, 7 of `a`, then of `b`."""
    return _shuffle(builder, a, b, range(1, 2 * LANES, 2))


@_primitive(PART)
def splat_part(builder: Any, scalar: Any) -> Any:
    return _shuffle(builder, scalar, scalar, range(_PART.count))


@_primitive(types.float64)
def sum_of_lanes(builder: Any, vector: Any) -> Any:
    """The upper half is added to the lower, until one number is left."""
    while (half := vector.type.count // 2) > 0:
        vector = builder.fadd(*(_shuffle(builder, vector, vector, range(k, k + half)) for k in (0, half)))
    return builder.extract_element(vector, ir.IntType(32)(0))


@_primitive(types.boolean)
def any_lane(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


@intrinsic(lambda vector, index: np.float64(vector[index]))
def lane(_: Any, vector: Any, index: Any) -> Any:
    """One lane, as a float."""
    return types.float64(REAL, types.intp), lambda context, builder, signature, args: builder.extract_element(*args)


def pack_complex(builder: Any, real: Any, imaginary: Any) -> Any:
    return pack_array(builder, [real, imaginary])


complex_lanes = _primitive(COMPLEX)(pack_complex)


@_primitive(REAL)
def real(builder: Any, z: Any) -> Any:
    return builder.extract_value(z, 0)


@_primitive(REAL)
def imag(builder: Any, z: Any) -> Any:
    return builder.extract_value(z, 1)


def _parts(builder: Any, z: Any) -> Any:
    return unpack_tuple(builder, z) if z.type == _COMPLEX else (z, _constant(0.0))


def _termwise(instruction: str) -> Emitter:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        combine = getattr(builder, instruction)
        if a.type == b.type == VECTOR:
            return combine(a, b)
        pairs = zip(_parts(builder, a), _parts(builder, b), strict=True)
        return pack_complex(builder, *(combine(*pair) for pair in pairs))

    return emit


_add, _subtract = _termwise("fadd"), _termwise("fsub")


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    if a.type == b.type == VECTOR:
        return builder.fmul(a, b)
    if VECTOR in (a.type, b.type):
        scale, z = (a, b) if a.type == VECTOR else (b, a)
        return pack_complex(builder, *(_multiply(builder, scale, part) for part in _parts(builder, z)))
    return _multiply_add(builder, a, b, None)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    if _COMPLEX not in (a.type, b.type):
        return _llvm(builder, "fmuladd", a, b, c)
    if a.type != b.type:
        scale, z = (a, b) if a.type == VECTOR else (b, a)
        pairs = zip(_parts(builder, z), _parts(builder, c), strict=True)
        return pack_complex(builder, *(_multiply_add(builder, scale, *pair) for pair in pairs))
    (along, across), (re, im) = _parts(builder, a), _parts(builder, b)
    first = _multiply(builder, along, b) if c is None else _multiply_add(builder, along, b, c)
    return _multiply_add(builder, across, pack_complex(builder, builder.fneg(im), re), first)


@intrinsic(_interpreted(_multiply_add))
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, with one rounding on any processor that has the instruction."""
    result = PART if c == PART else COMPLEX if COMPLEX in (a, b) else REAL
    return result(a, b, c), _generator(_multiply_add)


def _define_operator(functions: Any, emit: Emitter, result: Any = None, *, takes_complex: bool = False) -> None:
    def typer(a: Any, b: Any) -> Any:
        operands = (a, b)
        if not any(isinstance(kind, LanesType) for kind in operands) or (COMPLEX in operands and not takes_complex):
            return None
        return result or (COMPLEX if COMPLEX in operands else REAL)

    for function in functions:
        type_callable(function)(lambda context: typer)
        for operands in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
            lower_builtin(function, *operands)(_generator(emit))
    name, run = functions[0].__name__.rstrip("_"), _interpreted(emit)
    setattr(_Value, f"__{name}__", run)
    setattr(_Value, f"__r{name}__", lambda a, b: run(b, a))


_define_operator((operator.add, operator.iadd), _add, takes_complex=True)
_define_operator((operator.sub, operator.isub), _subtract, takes_complex=True)
_define_operator((operator.mul, operator.imul), _multiply, takes_complex=True)
_define_operator((operator.truediv, operator.itruediv), lambda builder, a, b: builder.fdiv(a, b))
_define_operator((operator.lt,), lambda builder, a, b: builder.fcmp_ordered("<", a, b), MASK)
_define_operator((operator.gt,), lambda builder, a, b: builder.fcmp_ordered(">", a, b), MASK)
_define_operator((operator.and_,), lambda builder, a, b: builder.and_(a, b), MASK)


def _negate(builder: Any, a: Any) -> Any:
    return builder.fneg(a)


type_callable(operator.neg)(lambda context: lambda a: REAL if a == REAL else None)
lower_builtin(operator.neg, LanesType)(_generator(_negate))
_Value.__neg__ = _interpreted(_negate)  # type: ignore[operator]
