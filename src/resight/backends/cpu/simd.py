"""SIMD vectors of `LANE_COUNT` floats for Numba kernels, loaded from and stored to float32 or bfloat16 arrays.

Numba has no bfloat16, so such arrays are passed as uint16. It also does not vectorize loops over many arrays, hence
these explicit vectors, which LLVM maps to the processor's registers. Arrays must be contiguous, offsets count
elements, and no bounds are checked.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

_CACHE_LINE_BYTES = 64
LANE_COUNT = 32  # one cache line of bfloat16

_INT32 = ir.IntType(32)
_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT32_VECTOR = ir.VectorType(_INT32, LANE_COUNT)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANE_COUNT)
intrinsic: Any = extending.intrinsic  # its annotations keep the first parameter, which callers do not pass


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("simd_vector")
extending.register_model(_VectorType)(
    lambda manager, numba_type: extending.models.PrimitiveModel(manager, numba_type, _FLOAT32_VECTOR)
)


def _get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    storage_type = {types.uint16: _INT16_VECTOR, types.float32: _FLOAT32_VECTOR}[array_type.dtype]
    pointer = _get_element_pointer(context, builder, array_type, array, offset)
    return builder.bitcast(pointer, storage_type.as_pointer())


@intrinsic
def create_zero_vector(_: Any) -> Any:
    """Return a vector of zeros."""
    return _VECTOR(), lambda *_: _FLOAT32_VECTOR(None)


@intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Return the `LANE_COUNT` elements of `array` that start at `offset`, as float32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_get_vector_pointer(context, builder, array, *arguments), align=2)
        if value.type == _FLOAT32_VECTOR:
            return value
        bits = builder.shl(builder.zext(value, _INT32_VECTOR), _INT32_VECTOR([16] * LANE_COUNT))
        return builder.bitcast(bits, _FLOAT32_VECTOR)

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to `array` at `offset`, rounded to the nearest bfloat16 if `array` is uint16."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        if array.dtype == types.uint16:
            rounded_bits = builder.add(builder.bitcast(value, _INT32_VECTOR), _INT32_VECTOR([2**15] * LANE_COUNT))
            value = builder.trunc(builder.lshr(rounded_bits, _INT32_VECTOR([16] * LANE_COUNT)), _INT16_VECTOR)
        builder.store(value, _get_vector_pointer(context, builder, array, *arguments[:2]), align=2)

    return types.void(array, types.intp, _VECTOR), generate_code


@intrinsic
def prefetch_vector(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the vector at `offset` into the cache. `offset` may lie outside `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        element_pointer = _get_element_pointer(context, builder, array, *arguments)
        byte_pointer = builder.bitcast(element_pointer, ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer.type, _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for byte_offset in range(0, LANE_COUNT * array.dtype.bitwidth // 8, _CACHE_LINE_BYTES):
            # The constants select a read, locality 2 of 3, and the data cache.
            builder.call(prefetch, [builder.gep(byte_pointer, [_INT32(byte_offset)]), _INT32(0), _INT32(2), _INT32(1)])

    return types.void(array, types.intp), generate_code


@intrinsic
def compute_weighted_sum(_: Any, weights: Any, offset: Any, vectors: Any) -> Any:
    """Return the sum of `weights[offset + i] * vectors[i]`, for float32 `weights` and a tuple of `vectors`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weight_pointer = _get_element_pointer(context, builder, weights, *arguments[:2])
        total = _FLOAT32_VECTOR(None)
        for index in range(len(vectors)):
            weight = builder.load(builder.gep(weight_pointer, [_INT32(index)]))
            weight_in_lane_zero = builder.insert_element(_FLOAT32_VECTOR(None), weight, _INT32(0))
            broadcast_weight = builder.shuffle_vector(weight_in_lane_zero, weight_in_lane_zero, _INT32_VECTOR(None))
            product = builder.fmul(broadcast_weight, builder.extract_value(arguments[2], index), flags=["fast"])
            total = builder.fadd(total, product, flags=["fast"])
        return total

    return _VECTOR(weights, types.intp, vectors), generate_code
