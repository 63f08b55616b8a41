"""The error that users' input raises."""


class OrtactError(ValueError):
    """A model, file or argument that cannot be used. The message is one line and names the cause."""
