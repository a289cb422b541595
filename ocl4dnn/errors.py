"""The one kind of exception that the library raises on purpose."""


class Error(Exception):
    """Something is wrong with a model, an input or the device. The text names the cause."""


class OutOfMemory(Error):
    """Whoever catches it inside the library gives back what it can, so that a smaller batch finds room."""
