"""`python -m ocl4dnn` is `ocl4dnn`."""

import sys

from ocl4dnn.cli import main

if __name__ == "__main__":
    sys.exit(main())
