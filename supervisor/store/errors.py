"""What can go wrong in the store."""

from supervisor.errors import SupervisorError


class StorageError(SupervisorError):
    """The database cannot be read or written."""


class UnavailableError(StorageError):
    """The database is out of reach or locked, and may come back."""


class ConflictError(SupervisorError):
    """A transition lost to another one, and changed nothing."""
