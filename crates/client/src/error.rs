//! What can go wrong, and whether trying again may help.

use std::io;
use std::sync::Arc;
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
    },
    /// The connection broke or fell silent. A publish with no answer may have been stored or not.
    #[error("the connection was lost: {0}")]
    Disconnected(String),
    /// The client closed the connection, since it could reach the answers that it was waiting for
    /// only by holding ever more events that nobody took.
    #[error("too many events are unread; take them from `Events` while awaiting answers")]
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
                matches!(&**code, "unavailable" | "timeout" | "storage_failed" | "storage_full")
            }
            Self::Settings(_) | Self::Unread | Self::Protocol(_) => false,
        }
    }

    // Not a `From`, which would put an internal type in the public API.
    pub(crate) fn invalid(fault: Invalid) -> Self {
        Self::Refused { code: fault.code().into(), detail: fault.to_string() }
    }
}
