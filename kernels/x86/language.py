"""Scalars, vectors, arrays and loops that emit LLVM IR when Python evaluates them.

A kernel is a Python function of these, which `emit_kernel` traces once. Python's own loops are
unrolled, and `loop` becomes a loop in the machine code. Nothing checks bounds.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from llvmlite import ir

FLOAT32 = ir.FloatType()
INT8, INT16, INT32, INT64 = map(ir.IntType, (8, 16, 32, 64))
POINTER = ir.PointerType()
# Floats per vector. LLVM splits one where registers are narrower, so the results are the same.
LANE_COUNT = 16

_BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")

type Operand = Value | float
type _Operator = Callable[[Value, Operand], Value]


def _define_operator(integer_name: str, float_name: str = "", *predicate: str) -> _Operator:
    def apply_operator(left: "Value", right: Operand) -> "Value":
        nodes = _unify_operands(left, right)
        emit = getattr(_BUILDER.get(), float_name if left.element == FLOAT32 else integer_name)
        return Value(emit(*predicate, *nodes))

    return apply_operator


class Value:
    """A scalar or a vector. In an operation, a Python number or a scalar is broadcast."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self.lane_count: int = getattr(node.type, "count", 1)
        self.element = getattr(node.type, "element", node.type)

    __add__ = _define_operator("add", "fadd")
    __sub__ = _define_operator("sub", "fsub")
    __mul__ = _define_operator("mul", "fmul")
    __truediv__ = _define_operator("", "fdiv")
    __lt__ = _define_operator("icmp_signed", "fcmp_ordered", "<")
    __gt__ = _define_operator("icmp_signed", "fcmp_ordered", ">")

    def convert(self, element: Any) -> "Value":
        """Converts each lane between float and integer, toward zero, or narrows an integer."""
        builder, target = _BUILDER.get(), _make_type(element, self.lane_count)
        if FLOAT32 not in (element, self.element):
            return Value(builder.trunc(self.node, target))
        return Value((builder.sitofp if element == FLOAT32 else builder.fptosi)(self.node, target))

    def reinterpret(self, element: Any, lane_count: int) -> "Value":
        """Returns the same bits as `lane_count` lanes of `element`."""
        return Value(_BUILDER.get().bitcast(self.node, _make_type(element, lane_count)))

    def shuffle(self, lanes: Sequence[int]) -> "Value":
        """Returns a vector of this value's `lanes`. A scalar has only lane 0."""
        builder, node = _BUILDER.get(), self.node
        if self.lane_count == 1:
            node = builder.insert_element(ir.VectorType(self.element, 1)(None), node, INT32(0))
        return Value(builder.shuffle_vector(node, node, make_constant(INT32, lanes).node))


class Variable:
    """A value that a loop can reassign."""

    def __init__(self, initial: Value) -> None:
        with (builder := _BUILDER.get()).goto_entry_block():
            builder.position_at_start(builder.block)
            self._slot = builder.alloca(initial.node.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(_BUILDER.get().load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        _BUILDER.get().store(value.node, self._slot)


class Array:
    """A pointer to contiguous elements. Assigning a vector to an index writes all of its lanes."""

    element: ClassVar[Any]

    def __init__(self, node: Any) -> None:
        self.node = node

    def __add__(self, offset: Operand) -> Self:
        index = offset.node if isinstance(offset, Value) else INT64(offset)
        return type(self)(_BUILDER.get().gep(self.node, [index], source_etype=self.element))

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index, 1)

    def __setitem__(self, index: Operand, value: Value) -> None:
        _BUILDER.get().store(value.node, (self + index).node, align=1)

    def load(self, index: Operand, lane_count: int = LANE_COUNT) -> Value:
        """Returns the vector that starts at `index`."""
        vector_type = _make_type(self.element, lane_count)
        return Value(_BUILDER.get().load((self + index).node, align=1, typ=vector_type))


class Floats(Array):
    """An array of float32."""

    element = FLOAT32


class Indices(Array):
    """An array of int64."""

    element = INT64


class Bytes(Array):
    """An array of int8 or uint8."""

    element = INT8


def make_constant(element: Any, values: float | Sequence[float]) -> Value:
    """Returns a scalar, or a vector with a lane for each of `values`."""
    if isinstance(values, Sequence):
        return Value(ir.VectorType(element, len(values))(list(values)))
    return Value(element(values))


def make_vector(lanes: Sequence[Value]) -> Value:
    """Returns a vector of the scalars `lanes`."""
    node = ir.VectorType(lanes[0].element, len(lanes))(None)
    for index, lane in enumerate(lanes):
        node = _BUILDER.get().insert_element(node, lane.node, INT32(index))
    return Value(node)


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """Like `range`, at run time. Python evaluates the body once, with a symbolic int64 index."""
    builder = _BUILDER.get()
    index = Variable(make_constant(INT64, 0) + start)
    header, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(header)
    builder.position_at_end(header)
    builder.cbranch((index.value < stop).node, body, end)
    builder.position_at_end(body)
    yield index.value
    index.value += step
    builder.branch(header)
    builder.position_at_end(end)


def when(condition: Value) -> AbstractContextManager[Any]:
    """Returns a context whose body runs only if the scalar `condition` holds."""
    context: AbstractContextManager[Any] = _BUILDER.get().if_then(condition.node)
    return context


def select(condition: Value, if_true: Value, if_false: Operand) -> Value:
    """Like `numpy.where`."""
    return Value(_BUILDER.get().select(condition.node, *_unify_operands(if_true, if_false)))


def maximum(x: Value, y: Operand) -> Value:
    """Returns the greater operand, or `y` if `x` is NaN."""
    return select(x > y, x, y)


def minimum(x: Value, y: Operand) -> Value:
    """Returns the lesser operand, or `y` if `x` is NaN."""
    return select(x < y, x, y)


def call_intrinsic(name: str, result: Any, *arguments: Value) -> Value:
    """Calls the LLVM intrinsic `name`, whose return type is `result`."""
    builder, nodes = _BUILDER.get(), [argument.node for argument in arguments]
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [node.type for node in nodes]), name
    )
    return Value(builder.call(function, nodes))


def call_math(name: str, *operands: Operand) -> Value:
    """Applies a float intrinsic to each lane: `sqrt`, `fabs`, `floor`, `rint` or `fma`."""
    arguments = [Value(node) for node in _unify_operands(*operands)]
    lane_count = arguments[0].lane_count
    suffix = "f32" if lane_count == 1 else f"v{lane_count}f32"
    return call_intrinsic(f"llvm.{name}.{suffix}", arguments[0].node.type, *arguments)


def emit_kernel(module: ir.Module, name: str, kernel: Callable[..., None]) -> Any:
    """Traces `kernel`, and returns the function `void name(int64 *arguments)` in `module`.

    A parameter that is annotated with an `Array` type is an address, and a `Value` is an int64.
    """
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    token = _BUILDER.set(builder)
    try:
        arguments = []
        for index, parameter in enumerate(inspect.signature(kernel).parameters.values()):
            argument, kind = Indices(function.args[0])[index], parameter.annotation
            is_address = issubclass(kind, Array)
            arguments.append(
                kind(builder.inttoptr(argument.node, POINTER)) if is_address else argument
            )
        kernel(*arguments)
        builder.ret_void()
    finally:
        _BUILDER.reset(token)
    return function


def call_kernel(function: Any, arguments: Indices) -> None:
    """Calls a `function` that `emit_kernel` returned."""
    _BUILDER.get().call(function, [arguments.node])


def _make_type(element: Any, lane_count: int) -> Any:
    return element if lane_count == 1 else ir.VectorType(element, lane_count)


def _unify_operands(*operands: Operand) -> list[Any]:
    """Returns the operands' nodes, all in the type of the widest."""
    widest = max((x for x in operands if isinstance(x, Value)), key=lambda x: x.lane_count)
    values = (x if isinstance(x, Value) else make_constant(widest.element, x) for x in operands)
    return [
        (x if x.lane_count == widest.lane_count else x.shuffle([0] * widest.lane_count)).node
        for x in values
    ]
