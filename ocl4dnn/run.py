"""`python -m ocl4dnn.run NET` is `ocl4dnn run NET`."""

import sys

from ocl4dnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
