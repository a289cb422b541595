"""Makes the OpenCL runtime of the `[cpu]` extra visible to the ICD loader."""

import os
import site
import sys


def register_bundled_driver() -> None:
    """Add the runtime to `OCL_ICD_FILENAMES`, since the `.icd` file in its wheel holds a wrong path.

    The loader reads the variable once, when platforms are first listed, so this runs on import.
    """
    listed = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
    for prefix in (sys.prefix, site.getuserbase()):
        library = os.path.join(prefix, "lib", "libintelocl.so")
        if os.path.exists(library):
            if not any(os.path.basename(name) == "libintelocl.so" for name in listed):
                os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*listed, library])
            return
