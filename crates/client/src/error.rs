//! What can go wrong, and whether trying again may help.

use std::io;
use std::sync::Arc;
use std::time::Duration;
use tidings_event::Invalid;

/// Why a call failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server's address, the token or other settings can't be used.
    #[error("{0}")]
    Settings(String),
    /// No connection could be made.
    #[error("can't connect to {address}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The host and port that were tried.
        address: String,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// TLS could not be set up, mostly because a certificate is not trusted.
    #[error("can't use TLS with {address}: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The host and port that were tried.
        address: String,
        /// What was wrong.
        cause: String,
    },
    /// Something answered over HTTP, but not as Tidings does. It may be a proxy.
    #[error("{address} answered with HTTP status {status}; is that the address of Tidings?")]
    #[non_exhaustive]
    Http {
        /// The host and port that answered.
        address: String,
        /// The status of the answer.
        status: u16,
    },
    /// The request was refused and changed nothing. Faults that the client finds before sending
    /// have the code that the server would give.
    #[error("{detail}")]
    #[non_exhaustive]
    Refused {
        /// The stable name of the fault, such as `invalid_filter`.
        code: String,
        /// How to mend the request.
        detail: String,
        /// If a quota is used up, how long to wait before trying again.
        retry_after: Option<Duration>,
    },
    /// The connection broke or fell silent. A publish with no answer may have been stored or not.
    #[error("the connection was lost: {0}")]
    Disconnected(String),
    /// The client closed the connection, since it could reach the answers that it was waiting for
    /// only by holding ever more events that nobody took.
    #[error(
        "the limit of 256 MiB of unread events is reached; take them from `Events` while awaiting answers"
    )]
    Unread,
    /// The other end sent something that this client doesn't understand.
    #[error("the server broke the protocol: {0}")]
    Protocol(String),
}

impl Error {
    /// The stable name of the fault, if a request was refused.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused { code, .. } => Some(code),
            _ => None,
        }
    }

    /// Whether the same request may succeed later, on a new connection.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Disconnected(_) => true,
            Self::Http { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::Refused { code, .. } => {
                matches!(
                    &**code,
                    "unavailable"
                        | "timeout"
                        | "storage_failed"
                        | "storage_full"
                        | "access_changed"
                        | "quota_exceeded"
                )
            }
            Self::Settings(_) | Self::Tls { .. } | Self::Unread | Self::Protocol(_) => false,
        }
    }

    // Not a `From`, which would put an internal type in the public API.
    pub(crate) fn invalid(fault: Invalid) -> Self {
        Self::Refused { code: fault.code().into(), detail: fault.to_string(), retry_after: None }
    }

    pub(crate) fn request(detail: impl Into<String>) -> Self {
        Self::Refused { code: "invalid_request".into(), detail: detail.into(), retry_after: None }
    }
}
