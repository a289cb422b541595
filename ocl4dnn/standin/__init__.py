"""The library stands in for Caffe in programs that import it."""
