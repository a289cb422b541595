"""Finds the OpenCL runtime of the `[cpu]` extra, which no loader knows of: the `.icd` in its wheel has a wrong path."""

import contextlib
import ctypes
import os
import site
import sys

from ocl4dnn.runtime.helper import Helper

_LISTED = "OCL_ICD_FILENAMES"
_VENDORS = "/etc/OpenCL/vendors"
_FOLDER, _RUNTIME = ("Library\\bin", "intelocl64.dll") if os.name == "nt" else ("lib", "libintelocl.so")
_ITS_TBB = "libtbb.so.12"
_ITS_FILES = ("cl[.bl]", "libintelocl", "libcommon_clang", "lib*svml", "libtbb", "libtcm", "libhwloc", "libi[mnr][ftn]")
_were_mapped = False


def bundled_runtime() -> str | None:
    """In a frozen program the prefix is the bundle's folder."""
    paths = (os.path.join(prefix, _FOLDER, _RUNTIME) for prefix in (sys.prefix, site.getuserbase()))
    return next(filter(os.path.exists, paths), None)


def _listed() -> list[str]:
    return [name for name in os.environ.get(_LISTED, "").split(os.pathsep) if name]


def listed_runtime() -> str | None:
    return next((name for name in _listed() if os.path.basename(name) == _RUNTIME), None)


def register_bundled_driver() -> None:
    """Name the runtime to the loader, for the program's own OpenCL calls too. It reads that only once."""
    if not (library := bundled_runtime()):
        return
    if " " in os.path.realpath(library) and os.name != "nt":
        library = _without_spaces(library)
    if not listed_runtime():
        os.environ[_LISTED] = os.pathsep.join([*_listed(), library])
    # Whichever TBB is loaded first serves the whole process, and the runtime needs one as new as its own.
    with contextlib.suppress(OSError):
        ctypes.CDLL(os.path.join(os.path.dirname(library), _ITS_TBB))


def _without_spaces(library: str) -> str:
    """The runtime reads its own folder from /proc/self/maps, up to the first space. So it gets a twin in the cache."""
    import shutil
    import tempfile
    from pathlib import Path

    from ocl4dnn.runtime.cache import cache_folder

    status = os.stat(library)
    twin = cache_folder().resolve() / f"runtime-{status.st_size}-{status.st_mtime_ns}"
    if " " not in str(twin) and not twin.exists():
        with contextlib.suppress(OSError):  # without it the runtime does not start, which is reported then
            twin.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=twin.parent) as scratch:
                (draft := Path(scratch, "draft")).mkdir()
                for file in {file for name in _ITS_FILES for file in Path(library).parent.glob(f"{name}*")}:
                    try:
                        os.link(file, draft / file.name)
                    except OSError:  # another disk
                        shutil.copy(file, draft)
                draft.rename(twin)
    return str(twin / _RUNTIME) if twin.exists() else library


def _listed_pocl() -> str | None:
    """The system's PoCL, which the loader in PyOpenCL's wheel maps even if another runtime is chosen.

    Other loaders, such as conda's, look elsewhere, and their PoCL would be linked against this one.
    """
    folder = os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH") or _VENDORS
    if os.path.isdir(os.path.join(os.environ.get("PYOPENCL_HOME", ""), ".libs")):
        with contextlib.suppress(OSError), open(os.path.join(folder, "pocl.icd"), "rb") as file:
            return os.fsdecode(file.readline().strip())
    return None


def mapping_cpu_runtimes() -> Helper:
    """Maps them during a `with` block. That starts neither of them, so the process can still fork afterwards."""
    global _were_mapped
    helper = Helper()
    if os.name == "posix" and not _were_mapped:
        _were_mapped, dlopen = True, ctypes.CDLL(None).dlopen  # `CDLL(library)` would hold the interpreter's lock
        for library in filter(None, (listed_runtime(), _listed_pocl())):
            helper.do(dlopen, os.fsencode(library), os.RTLD_LAZY)
    return helper


def bundled_platform() -> int | None:
    """The address of the runtime's platform, asked for as a loader would. Raises OSError if it does not load.

    A loader may have made its list before we were imported, and on Windows it reads only the registry. Its functions
    follow a pointer in each object, so they serve a platform that it has never heard of.
    """
    if not (library := listed_runtime()):
        return None
    find = ctypes.CDLL(library).clGetExtensionFunctionAddress
    find.restype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    platform = ctypes.c_void_p()
    find(b"clIcdGetPlatformIDsKHR")(1, ctypes.byref(platform), None)
    return platform.value
