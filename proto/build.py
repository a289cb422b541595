"""Compiles caffe.proto into caffe.desc: `python -m ocl4dnn.proto.build`. Needs grpcio-tools."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def build(output: Path) -> None:
    """Writes the descriptor set of caffe.proto to `output`."""
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, "-I.", f"--descriptor_set_out={output}", "caffe.proto"], cwd=FOLDER, check=True)


if __name__ == "__main__":
    build(FOLDER / "caffe.desc")
