"""The sizes past which a file is refused. docs/files.md states them."""

TEXT_BYTES = 16 << 20
NESTING = 32
LAYERS = 50_000
BLOB_AXES = 32
# Fields of a caffemodel that are visited one by one. The values of a blob count as one.
BINARY_FIELDS = 2_000_000
# No protobuf library reads a longer message.
WRITTEN_BYTES = 2**31 - 1
