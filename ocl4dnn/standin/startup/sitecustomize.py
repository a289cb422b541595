"""Repeats `ocl4dnn.install()` in a child process, and then gives way to the `sitecustomize` that it hides.

Any Python may run this file, so it keeps to old syntax. One of another installation is left as it is.
"""

import os
import sys

words, _, prefix = os.environ.get("OCL4DNN_INSTALLED", "").partition("@")
if prefix == sys.prefix:
    __import__("ocl4dnn_watcher").watch(set(words.split(",")))

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
ours = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if __name__ not in str(error):
        raise
finally:
    sys.modules.setdefault(__name__, ours)
