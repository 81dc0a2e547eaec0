"""The child process that compiles kernels. No other module imports Numba.

Numba types each function and translates it for LLVM. Left to itself it would also optimise a function again
at each level of calls, and wrap each kernel for Python. Here LLVM optimises a whole kernel, once.

That rests on Numba's internals, so pyproject.toml bounds its version, and tests/runtime tests them.
"""

import gc
import importlib
import operator
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_args, get_origin

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config, cpu
from numba.core.registry import cpu_target
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_global,
    make_concrete_template,
)

from boxopt.runtime import jit
from boxopt.runtime.machine_code import ENTRY, Compiled, Kernel, array_of, fields_of, target_machine
from boxopt.runtime.processes import Channel

# Kernels allocate nothing, so they need no reference counting (_nrt). Nor do they divide by zero.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def main(channel: Channel) -> None:
    """Answer each (module, name) with that kernel's object file."""
    gc.disable()
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]  # They are meant for the user's own code.
    config.reload_config()
    codegen.JITCPUCodegen._library_class = _Library
    # Nothing is run here, but Numba files each function under a built-in of its own.
    cpu.CPUContext.get_executable = lambda *_: [].copy  # type: ignore[method-assign]
    while True:
        module, name = channel.receive()
        channel.send(object_file(getattr(importlib.import_module(module), name)))


def object_file(kernel: Kernel) -> bytes:
    dispatcher = _dispatcher(kernel)
    parameters = tuple(_parameter_type(each) for each in kernel.parameters.values())
    dispatcher.compile(parameters)
    compiled = dispatcher.overloads[parameters]
    program = llvm.parse_assembly(str(_entry(compiled, kernel)))
    libraries = [compiled.library]
    for library in libraries:  # The list grows as callees are found.
        libraries += [each for each in dict.fromkeys(library._linking_libraries) if each not in libraries]
        for text in library.texts:
            program.link_in(llvm.parse_assembly(text))
    for symbol in (*program.functions, *program.global_variables):
        if symbol.name != ENTRY and not symbol.is_declaration:
            symbol.linkage = "internal"
    machine = target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(program, builder)
    return bytes(machine.emit_object(program))


class _Library(codegen.JITCodeLibrary):
    """Only collects what Numba writes."""

    texts: tuple[str, ...] = ()

    def add_ir_module(self, ir_module: Any) -> None:
        self.texts += (cgutils.normalize_ir_text(str(ir_module)),)

    def finalize(self) -> None:
        self._finalized = True


def _entry(compiled: Any, kernel: Kernel) -> Any:
    """A C function of two addresses: of the packed arguments, and of room for the results."""
    context, signature = compiled.target_context, compiled.signature
    if (returned := tuple(signature.return_type) if kernel.results else ()) != tuple(
        map(_type, kernel.results)
    ):
        raise TypeError(f"{kernel.function.__name__} returns {returned}")
    module = context.create_module(ENTRY)
    packed = ir.LiteralStructType(
        [context.get_value_type(_type(each)) for each in kernel.parameters.values()]
    )
    addresses = packed.as_pointer(), context.get_value_type(signature.return_type).as_pointer()
    function = ir.Function(module, ir.FunctionType(ir.IntType(32), addresses), ENTRY)
    builder = ir.IRBuilder(function.append_basic_block())
    fields = [cgutils.gep_inbounds(builder, function.args[0], 0, n) for n in range(len(signature.args))]
    arguments = [
        field if isinstance(each, _Reference) else builder.load(field)
        for field, each in zip(fields, signature.args, strict=True)
    ]
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    if kernel.results:
        builder.store(result, function.args[1])
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    return module


class _Vector(types.Type):
    def __init__(self, name: str, llvm_type: Any) -> None:
        self.llvm_type = llvm_type
        super().__init__(name)


class _Reference(types.Type):
    """The address of a named tuple. By value, each of its arrays would take ten words at each call."""

    def __init__(self, target: Any, is_argument: bool) -> None:
        self.target, self.is_argument = target, is_argument
        super().__init__(target.instance_class.__name__)

    @property
    def key(self) -> Any:
        return self.target, self.is_argument


@extending.register_model(_Vector)
@extending.register_model(_Reference)
def _model(manager: Any, numba_type: Any) -> Any:
    if isinstance(numba_type, _Vector):
        return extending.models.PrimitiveModel(manager, numba_type, numba_type.llvm_type)
    address = manager.lookup(numba_type.target).get_value_type().as_pointer()
    return extending.models.PrimitiveModel(manager, numba_type, address)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        fields = reference.target.fields
        return (
            _passed(reference.target[fields.index(name)], reference.is_argument) if name in fields else None
        )


@extending.lower_getattr_generic(_Reference)
def _read_field(_: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    position = reference.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, pointer, 0, position)
    if isinstance(_passed(reference.target[position], reference.is_argument), _Reference):
        return address
    field = builder.load(address)
    if reference.is_argument:
        # No write to an array can change it, so LLVM may keep it in a register.
        field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


_TYPES = {
    type(None): types.void,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    jit.Word: types.uint64,
    jit.Block: _Vector("Block", jit.WORDS),
    jit.Sums: _Vector("Sums", jit.FLOATS),
}


def _write_operator(method: str, _: Any, builder: Any, __: Any, values: Any) -> Any:
    return getattr(builder, method)(*values)


for _operation, _write in ((operator.and_, "and_"), (operator.or_, "or_"), (operator.invert, "not_")):
    _operands = [_TYPES[jit.Block]] * (1 if _operation is operator.invert else 2)
    infer_global(_operation)(make_concrete_template(_write, _operation, [_operands[0](*_operands)]))
    extending.lower_builtin(_operation, *_operands)(partial(_write_operator, _write))


def _type(annotation: Any) -> Any:
    if annotation in _TYPES:
        return _TYPES[annotation]
    if get_origin(annotation) is Callable:
        parameters, result = get_args(annotation)
        return types.ExternalFunctionPointer(_type(result)(*map(_type, parameters)), get_pointer=id)
    if array := array_of(annotation):
        return types.Array(numba.from_dtype(array.dtype), array.n_axes, "C")
    return types.NamedTuple(tuple(map(_type, fields_of(annotation).values())), annotation)


def _passed(numba_type: Any, is_argument: bool) -> Any:
    is_large = isinstance(numba_type, types.NamedTuple) and any(
        isinstance(each, types.Array) for each in numba_type
    )
    return _Reference(numba_type, is_argument) if is_large else numba_type


def _parameter_type(annotation: Any) -> Any:
    return _passed(_type(annotation), is_argument=True)


@cache
def _dispatcher(compiled: Compiled) -> Any:
    return numba.njit(**_OPTIONS)(compiled.function)  # type: ignore[call-overload]


@extending.typeof_impl.register(Compiled)
def _type_of_subroutine(compiled: Compiled, _: Any) -> Any:
    return types.Dispatcher(_dispatcher(compiled))


@extending.typeof_impl.register(jit.Instruction)
def _type_of_instruction(instruction: jit.Instruction, _: Any) -> Any:
    return _instruction_type(instruction)


@cache
def _instruction_type(instruction: jit.Instruction) -> Any:
    _, *parameters, result = fields_of(instruction.function).values()

    def typed(*given: Any) -> Any:
        if instruction is jit.by_reference:
            return _Reference(given[0], is_argument=False)(*given)
        # An array may have any number of axes, as an instruction sees only where it begins.
        wanted = zip(given, parameters, strict=True)
        return _type(result)(*(actual if array_of(each) else _type(each) for actual, each in wanted))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            context.make_array(each)(context, builder, value).data if isinstance(each, types.Array) else value
            for each, value in zip(signature.args, values, strict=True)
        ]
        return instruction.function(builder, *operands) or context.get_dummy_value()

    class Template(AbstractTemplate):
        key = instruction

        def generic(self, arguments: Any, _: Any) -> Any:
            return typed(*arguments)

    extending.lower_builtin(instruction, types.VarArg(types.Any))(lower)
    cpu_target.target_context.refresh()
    return types.Function(Template)
