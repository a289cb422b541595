"""`python -m ocl4dnn.dnn SCRIPT [ARGUMENT ...]` runs an OpenCV program, unchanged, after `install()`."""

import os
import runpy
import sys

from ocl4dnn.dnn.patch import install
from ocl4dnn.errors import Error


def main() -> None:
    if len(sys.argv) < 2 or not os.path.exists(sys.argv[1]):
        sys.exit("usage: python -m ocl4dnn.dnn SCRIPT [ARGUMENT ...], where SCRIPT is an existing Python file")
    try:
        install()
    except Error as error:
        sys.exit(str(error))
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
