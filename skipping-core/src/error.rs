//! The one error type. A message names the cause and, where there is one, the fix.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A statement, predicate, option or property does not parse, or does not fit the table.
    InvalidArgument,
    /// The rows to write do not fit the table.
    InvalidData,
    /// A table, version or file does not exist.
    NotFound,
    /// The table uses a feature that the operation cannot honour. Nothing was written.
    Unsupported,
    /// A data or metadata file is damaged.
    Corrupt,
    /// Another writer changed the table. Our change was not committed, and may be run again.
    Conflict,
    /// The commit may or may not have happened. The files that it names were kept.
    CommitUnknown,
    /// The store, catalog or disk failed.
    Storage,
    /// The caller stopped the operation.
    Cancelled,
    /// A fault in this library.
    Internal,
}

/// An error with a kind and a message for users.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// An [`ErrorKind::InvalidArgument`].
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An [`ErrorKind::Corrupt`].
    pub fn corrupt(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// An [`ErrorKind::Corrupt`] for a file that does not decode.
    pub fn damaged(location: &str, why: impl fmt::Display) -> Self {
        Self::corrupt(format!("{location} is damaged or cut short ({why}); restore it from a copy"))
    }

    /// An [`ErrorKind::Internal`].
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}"))
    }

    /// What went wrong, as far as a program can act on it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts what was being done in front of the message.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Puts the fix after the message.
    pub fn hint(self, hint: impl fmt::Display) -> Self {
        Self { message: format!("{}; {hint}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let missing = error.kind() == std::io::ErrorKind::NotFound;
        Self::new(if missing { ErrorKind::NotFound } else { ErrorKind::Storage }, error)
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        use arrow::error::ArrowError::*;
        match error {
            IoError(message, _) => Self::new(ErrorKind::Storage, message),
            ParquetError(_) | IpcError(_) => Self::undecodable(error),
            ExternalError(source) => Self::unboxed(source),
            other => Self::new(ErrorKind::InvalidData, other),
        }
    }
}

#[cfg(feature = "io-errors")]
impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { path, .. } => Self::new(ErrorKind::NotFound, format!("{path} is missing")),
            other => Self::new(ErrorKind::Storage, other),
        }
    }
}

#[cfg(feature = "io-errors")]
impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            parquet::errors::ParquetError::External(source) => Self::unboxed(source),
            other => Self::undecodable(other),
        }
    }
}

#[cfg(feature = "io-errors")]
impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

impl Error {
    /// A decoder tells only by its words that a file is sound, and uses something that it lacks.
    fn undecodable(error: impl fmt::Display) -> Self {
        const LACKS: [&str; 5] = ["NYI", "not supported", "Disabled feature", "encrypted footer", "DepthLimitReached"];
        let message = error.to_string();
        if LACKS.iter().any(|words| message.contains(words)) {
            return Self::unsupported(format!("it uses a feature that lakeskip lacks ({message})"));
        }
        Self::corrupt(message)
    }

    /// Recovers an error of ours that travelled through another library.
    fn unboxed(source: Box<dyn std::error::Error + Send + Sync>) -> Self {
        source.downcast::<Self>().map_or_else(Self::corrupt, |ours| *ours)
    }
}
