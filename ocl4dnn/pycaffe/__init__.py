"""What pycaffe offers beyond blobs and a forward pass. Its names are public as attributes of `ocl4dnn`."""
