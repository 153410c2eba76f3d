//! The crate's one error type.

mod remedy;
pub(crate) mod reserve;

use std::{any::Any, fmt, io};

pub use remedy::Remedy;

/// The result of every fallible operation in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs. The message gives people the numbers and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad shape, stride, bound, byte count, mode or pattern, or an overflow.
    Layout,
    /// An axis that the layout does not have.
    Axis {
        /// The axis asked for.
        axis: isize,
        /// The number of axes.
        ndim: usize,
    },
    /// An index out of range, or too many of them.
    Index,
    /// The operation is possible only by copying.
    NeedsCopy,
    /// An unknown type, the wrong type, or a refused cast.
    DType,
    /// A cast would have lost a tensor's values.
    Overflow,
    /// Typed access to items that are not aligned for their type.
    Misaligned,
    /// Safe typed access to memory that code outside Rust's rules could be writing.
    Foreign,
    /// A write through a read-only view.
    ReadOnly,
    /// Access through an unmapped window, or to memory that is gone.
    Closed,
    /// Another lease holds the bytes; [`Error::conflicts`] says which.
    Alias,
    /// The overlap solver ran out of steps.
    TooHard,
    /// A file that is not what it should be.
    Format,
    /// Host access, without a window, to memory that needs one.
    NotHost,
    /// A device or a backend failed.
    Device,
    /// The allocator refused.
    OutOfMemory,
    /// The operating system refused; [`Error::os_error`] has its code.
    Os,
    /// A callback, or the embedding program, asked for the operation to stop.
    Interrupted,
    /// A queue had no room, or no message came, in time.
    TimedOut,
}

/// An [`ErrorKind`] and a message that names the operation, the numbers and the remedy.
pub struct Error(Box<Parts>);

struct Parts {
    kind: ErrorKind,
    cause: String,
    remedy: Option<Remedy>,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// What a higher layer attaches, so that this module need not know its types.
    detail: Option<Box<dyn Any + Send + Sync>>,
}

/// A message quotes its input, which can be of any length. The cause and the remedy are at its ends.
fn abridged(mut message: String) -> String {
    const END: usize = 1000;
    if message.len() > 2 * END + 100 {
        let cut = message.floor_char_boundary(END)..message.ceil_char_boundary(message.len() - END);
        message.replace_range(cut.clone(), &format!(" ... {} bytes left out ... ", cut.len()));
    }
    message
}

impl Error {
    /// An error for a [`Backend`](crate::Backend), or a callback, to return.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let cause = abridged(message.into());
        Self(Box::new(Parts { kind, cause, remedy: None, source: None, detail: None }))
    }

    /// What a callback returns to stop its operation, which then fails with this error.
    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Interrupted, "it was cancelled")
    }

    /// Sets what [`source`](std::error::Error::source) gives.
    pub fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.source = Some(source.into());
        self
    }

    pub(crate) fn with_detail(mut self, detail: impl Any + Send + Sync) -> Self {
        self.0.detail = Some(Box::new(detail));
        self
    }

    pub(crate) fn detail<T: Any>(&self) -> Option<&T> {
        self.0.detail.as_ref()?.downcast_ref()
    }

    pub(crate) fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.0.remedy = Some(remedy);
        self
    }

    /// Says what was being done, ahead of the cause.
    pub(crate) fn within(mut self, doing: impl fmt::Display) -> Self {
        self.0.cause = abridged(format!("{doing}: {}", self.0.cause));
        self
    }

    /// The message in two parts, for a binding that words the second its own way.
    #[doc(hidden)]
    pub fn cause_and_remedy(&self) -> (&str, Option<&Remedy>) {
        (&self.0.cause, self.0.remedy.as_ref())
    }

    #[cold]
    pub(crate) fn os(doing: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::new(ErrorKind::Os, format!("{doing}: {cause}")).with_source(cause)
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operating system's own error, for [`ErrorKind::Os`].
    pub fn os_error(&self) -> Option<&io::Error> {
        self.0.source.as_ref()?.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)?;
        self.0.remedy.as_ref().map_or(Ok(()), |remedy| remedy.fmt(f))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::new(ErrorKind::Os, cause.to_string()).with_source(cause)
    }
}

/// Builds an [`Error`] from a kind, perhaps `+` a [`Remedy`], and a format string.
macro_rules! error {
    ($kind:ident + $remedy:expr, $($message:tt)+) => {
        $crate::error::error!($kind, $($message)+).with_remedy({
            use $crate::error::Remedy::*;
            $remedy
        })
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] built from a kind and a format string.
macro_rules! bail {
    ($($args:tt)+) => { return Err($crate::error::error!($($args)+)) };
}

pub(crate) use bail;
pub(crate) use error;

/// Prints a shape or strides as Python would: `(3,)`, `(2, 3)`.
pub(crate) struct Tuple<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
    }
}
