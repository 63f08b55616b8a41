"""The error that users' input raises."""


class OrtactError(ValueError):
    """A model, file or argument that cannot be used. Its one-line message names the cause."""
