"""One exception for each kind of error. Its message names the cause and, where there is one, the fix."""


class LakeskipError(Exception):
    """Any error of lakeskip."""


class InvalidArgumentError(LakeskipError, ValueError):
    """A statement, predicate, option or property does not parse, or does not fit the table."""


class InvalidDataError(LakeskipError, ValueError):
    """The rows to write do not fit the table."""


class NotFoundError(LakeskipError, FileNotFoundError):
    """A table, version or file does not exist."""


class UnsupportedError(LakeskipError):
    """The table uses a feature that the operation cannot honour. Nothing was written."""


class CorruptError(LakeskipError):
    """A data or metadata file is damaged."""


class ConflictError(LakeskipError):
    """Another writer changed the table. Our change was not committed, and may be run again."""


class CommitUnknownError(LakeskipError):
    """The commit may or may not have happened. Look at the table's history before appending again."""


class StorageError(LakeskipError, OSError):
    """The store, catalog or disk failed."""


class CancelledError(LakeskipError):
    """The operation was stopped."""


class InternalError(LakeskipError):
    """A fault in lakeskip."""
