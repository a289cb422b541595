"""Imports the plugins that installed packages announce. The scan is slow, so it waits until a model needs one."""

import functools

from ocl4dnn.standin.alias import as_caffe

GROUP = "ocl4dnn.layers"


@functools.cache
def load_installed() -> str:
    """Returns, as the end of an error message, which plugins failed. One that does must not stop the others."""
    from importlib.metadata import entry_points

    faults = []
    for entry in entry_points(group=GROUP):
        try:
            with as_caffe():
                entry.load()
        except Exception as error:
            faults.append(f"; the installed plugin {entry.value} failed to load: {type(error).__name__}: {error}")
    return "".join(faults)
