"""Everything that relies on PyOpenCL's private names. Each use falls back on a public way, which is slower."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import operator
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike

_DEALLOC_SLOT = 52  # Py_tp_dealloc
_EXTENSION, _INVOKER = "pyopencl._cl", "pyopencl.invoker"
_TRIED_RELEASES = "pyopencl-2026.1.*.dist-info"
"""In these, the extension is known to work without the Python package around it."""


def _private(owner: object, name: str) -> Any:
    """The attribute, or None in a PyOpenCL that lacks it. Tests replace this function to try the public ways."""
    return getattr(owner, name, None)


def _find(name: str) -> ModuleSpec | None:
    """Finds a module of PyOpenCL without importing the package."""
    package = importlib.util.find_spec("pyopencl")
    return PathFinder.find_spec(name, package.submodule_search_locations) if package else None


def _executed(spec: Any) -> ModuleType:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def whole_package() -> ModuleType:
    import pyopencl

    return pyopencl


def _load_extension() -> Any:
    """PyOpenCL's compiled part, alone if possible: the package would take a sixth of a short script's time."""
    is_first = "pyopencl" not in sys.modules and _EXTENSION not in sys.modules
    if is_first and sys.platform == "linux" and (spec := _find(_EXTENSION)):
        folder = Path(str(spec.origin)).parent
        if any(folder.parent.glob(_TRIED_RELEASES)):
            os.environ["PYOPENCL_HOME"] = str(folder)  # where its loader looks for drivers that came as wheels
            sys.modules[_EXTENSION] = extension = _executed(spec)  # the package takes it from here
            _add_attributes(extension)
    return sys.modules.get(_EXTENSION) or _private(whole_package(), "_cl")


def _add_attributes(extension: Any) -> None:
    """Gives the classes what we use of the package's additions. Importing the package replaces all of it."""

    def from_package(name: str) -> property:
        return property(lambda self: whole_package() and getattr(self, name))

    for kind, questions in (
        (extension.Platform, extension.platform_info),
        (extension.Device, extension.device_info),
        (extension.Context, extension.context_info),
        (extension.CommandQueue, extension.command_queue_info),
        (extension.MemoryObjectHolder, extension.mem_info),
        (extension.Kernel, extension.kernel_info),
        (extension.Event, extension.event_info),
    ):
        for name in filter(str.isupper, vars(questions)):
            setattr(kind, name.lower(), property(operator.methodcaller("get_info", getattr(questions, name))))
    for kind, name in ((extension.Error, "__str__"), (extension.Error, "code"), (extension.Event, "profile")):
        setattr(kind, name, from_package(name))


class _PyOpenCL:
    """Stands for the package, which it imports at the first name that the extension lacks."""

    def __getattribute__(self, name: str) -> Any:
        is_enough = "pyopencl" not in sys.modules and hasattr(_extension, name)
        return getattr(_extension if is_enough else whole_package(), name)


_extension = _load_extension()
if TYPE_CHECKING:
    import pyopencl

    cl = pyopencl
else:
    cl = _PyOpenCL()


_NO_IMPORTS = {"__builtins__": {"__import__": lambda *_: None}}
"""C code imports through its caller's `__import__`, and then takes the module from `sys.modules`."""
_call_without_imports = FunctionType((lambda function, *arguments: function(*arguments)).__code__, _NO_IMPORTS)


def new_kernel(program: "cl.Program", name: str) -> cl.Kernel:
    """A kernel that cannot be called. To make one callable, PyOpenCL imports its package and searches a database."""
    if _private(sys.modules.get(_INVOKER), "spares_our_kernels"):
        with contextlib.suppress(Exception):  # the public way raises it again, if the fault is the driver's
            kernel: cl.Kernel = _call_without_imports(cl.Kernel, program, name)
            return kernel
    return cl.Kernel(program, name)


def _divert_invoker() -> None:
    """Each new kernel calls on this module. Its stand-in leaves everyone else's kernels to the real one."""
    if not (spec := _find(_INVOKER)):
        return
    loaded = sys.modules.get(_INVOKER)
    real = functools.cache(lambda: loaded or _executed(spec))

    def generate(*arguments: Any, **keywords: Any) -> Any:
        if sys._getframe(1).f_globals is _NO_IMPORTS:
            return None, None
        return real().generate_enqueue_and_set_args(*arguments, **keywords)

    def look_up(name: str) -> Any:
        return getattr(object if name.startswith("__") else real(), name)

    sys.modules[_INVOKER] = stand_in = importlib.util.module_from_spec(spec)
    vars(stand_in).update(generate_enqueue_and_set_args=generate, __getattr__=look_up, spares_our_kernels=True)


_divert_invoker()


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
    if direct := _private(_extension, "_enqueue_read_buffer" if to_host else "_enqueue_write_buffer"):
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


def build_program(context: cl.Context, device: cl.Device, code: str | bytes, options: str) -> "cl.Program":
    """Build source text or a binary. A refusal is a `cl.Error` with the compiler's log as its `log`, or in its text.

    `Program.build` would turn the driver's remarks into warnings, and leave a temporary file after each failure.
    The result is good for `new_kernel` and `get_info`.
    """
    content: Any = (code,) if isinstance(code, str) else ([device], [code])
    bare_program = _private(_extension, "_Program")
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
    return cast("cl.Program", bare)


def loader_libraries() -> list[str | None]:
    """Where the OpenCL functions that PyOpenCL calls may be. None is the process itself."""
    extension = _private(_extension, "__file__")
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


_is_forked_child = False


def never_release_objects() -> None:
    """Keep every OpenCL object alive from now on. In a forked child, releasing one hangs or crashes the driver.

    The destructor of each class of PyOpenCL's extension becomes `Py_IncRef`, which revives the object. The public way
    is to find all of them on the heap, which makes the child copy its parent's pages.
    """
    global _is_forked_child
    _is_forked_child = True
    kinds = [kind for kind in (_private(_extension, "__dict__") or {}).values() if type(kind) is type(cl.Buffer)]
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
