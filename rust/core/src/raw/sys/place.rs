//! How one process tells another where a file is.

/// A file's device and inode, or its volume and number.
pub(crate) type Identity = (u64, u64);

/// A process, and the descriptors under which it had a segment's two files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holder {
    pub pid: u64,
    pub data_fd: u64,
    pub ledger_fd: u64,
}
