"""Everything that relies on PyOpenCL's private names. Each use falls back on a public way, which is slower."""

import ctypes
import functools
import gc
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyopencl as cl
from numpy.typing import DTypeLike

_DEALLOC_SLOT = 52  # Py_tp_dealloc


def _private(owner: object, name: str) -> Any:
    """The attribute, or None in a PyOpenCL that lacks it. Tests replace this function to try the public ways."""
    return getattr(owner, name, None)


def scalar_setter(kernel: cl.Kernel) -> Callable[[int, bytes], None]:
    """A function that sets an argument from its bytes. `set_arg` first tries two other types, at ten times the cost."""
    setter: Callable[[int, bytes], None] = _private(kernel, "_set_arg_buf") or kernel.set_arg
    return setter


def clear_argument(kernel: cl.Kernel, position: int) -> None:
    """Unbind a buffer, which some drivers would otherwise keep alive."""
    if _is_forked_child:
        return
    if clear := _private(kernel, "_set_arg_null"):
        clear(position)
    else:
        kernel.set_arg(position, None)


def start_transfer(queue: cl.CommandQueue, buffer: cl.Buffer, array: Any, offset: int, *, to_host: bool) -> cl.Event:
    """`enqueue_copy` first tries the classes of shared virtual memory, which a build for OpenCL 1.2 may lack."""
    if direct := _private(_private(cl, "_cl"), "_enqueue_read_buffer" if to_host else "_enqueue_write_buffer"):
        event: cl.Event = direct(queue, buffer, array, offset, None, False)
        return event
    if to_host:
        return cl.enqueue_copy(queue, array, buffer, src_offset=offset, is_blocking=False)
    return cl.enqueue_copy(queue, buffer, array, dst_offset=offset, is_blocking=False)


def array_maker(queue: cl.CommandQueue, shape: tuple[int, ...], dtype: DTypeLike) -> Callable[[Any, Any], Any]:
    """A function that makes a `pyopencl.array.Array` of a buffer, or None if the shape is empty, and an allocator.

    It copies the attributes of one array, because the constructor takes longer than several launches.
    """
    kind = importlib.import_module("pyopencl.array").Array
    attributes = _private(kind(queue, shape, dtype, allocator=lambda _: None), "__dict__") or {}
    if not {"base_data", "events", "allocator"} <= attributes.keys():
        return lambda data, allocator: kind(queue, shape, dtype, allocator=allocator, data=data)

    def clone(data: Any, allocator: Any) -> Any:
        array = object.__new__(kind)
        array.__dict__ = attributes.copy()
        array.events, array.base_data, array.allocator = [], data, allocator
        return array

    return clone


def build_program(context: cl.Context, device: cl.Device, code: str | bytes, options: str) -> cl.Program:
    """Build source text or a binary. A refusal is a `cl.Error` with the compiler's log as its `log`, or in its text.

    `Program.build` would turn the driver's remarks into warnings, and leave a temporary file after each failure.
    """
    content: Any = (code,) if isinstance(code, str) else ([device], [code])
    bare_program = _private(_private(cl, "_cl"), "_Program")
    bare = bare_program and bare_program(context, *content)
    if not (build := _private(bare, "_build")):
        no_cache: Any = False
        program = cl.Program(context, *content)
        program.build(options, [device], cache_dir=no_cache)
        return program
    try:
        build(options=options.encode(), devices=[device])
    except cl.Error as error:
        error.log = str(bare.get_build_info(device, cl.program_build_info.LOG)).strip()  # type: ignore[attr-defined]
        raise
    program = cl.Program(bare)
    vars(program).setdefault("_source", None)  # each new kernel asks for it, and a miss costs a search for a kernel
    return program


def loader_libraries() -> list[str | None]:
    """Where the OpenCL functions that PyOpenCL calls may be. None is the process itself."""
    extension = getattr(_private(cl, "_cl"), "__file__", None)
    if extension is None:
        return []
    if sys.platform == "win32":
        return [*map(str, Path(extension).parents[1].glob("pyopencl.libs/opencl*.dll")), "OpenCL.dll"]
    return [None, extension]  # a preloaded one, such as a simulator's, goes first


@functools.cache
def enqueue_function() -> Any:
    """The `clEnqueueNDRangeKernel` that PyOpenCL calls, or None where it cannot be found."""
    for library in loader_libraries():
        try:
            return ctypes.CDLL(library).clEnqueueNDRangeKernel
        except (OSError, AttributeError):
            continue
    return None


class _Invokers(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(repr(key))

    def store_if_not_present(self, key: Any, value: Any) -> None:
        if None in key:  # in place of argument types, which `repr` would not tell apart
            self[repr(key)] = value


def keep_invokers_in_memory() -> None:
    """Each new kernel makes PyOpenCL look up some generated Python in a database. Generating it once is quicker."""
    setting = _private(cl, "_PYOPENCL_NO_CACHE")
    if setting is None:
        return
    cl._PYOPENCL_NO_CACHE = True
    try:
        invoker = importlib.import_module("pyopencl.invoker")
    finally:
        cl._PYOPENCL_NO_CACHE = setting
    if not isinstance(getattr(invoker, "invoker_cache", None), _Invokers):
        vars(invoker)["invoker_cache"] = _Invokers()


_is_forked_child = False


def never_release_objects() -> None:
    """Keep every OpenCL object alive from now on. In a forked child, releasing one hangs or crashes the driver.

    The destructor of each class of PyOpenCL's extension becomes `Py_IncRef`, which revives the object. The public way
    is to find all of them on the heap, which makes the child copy its parent's pages.
    """
    global _is_forked_child
    _is_forked_child = True
    extension = _private(cl, "_cl")
    kinds = [kind for kind in vars(extension).values() if type(kind) is type(cl.Buffer)] if extension else []
    destructors = [_destructor_of(kind) for kind in kinds]
    if destructors and None not in destructors:
        for destructor in filter(None, destructors):
            destructor.value = ctypes.cast(ctypes.pythonapi.Py_IncRef, ctypes.c_void_p).value
        return
    objects = gc.get_objects()
    owners = {kind for kind in set(map(type, objects)) if str(kind.__module__).startswith(("ocl4dnn.", "pyopencl"))}
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([item for item in objects if type(item) in owners]))


def _destructor_of(kind: type) -> ctypes.c_void_p | None:
    """The class's `tp_dealloc`, which follows four words after the object header, if the interpreter confirms that."""
    field = ctypes.c_void_p.from_address(id(kind) + object.__basicsize__ + 4 * ctypes.sizeof(ctypes.c_void_p))
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    return field if field.value == get_slot(kind, _DEALLOC_SLOT) else None
