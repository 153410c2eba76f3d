//! How one process tells another where a segment is.

/// A file's device and inode, or its volume and number.
pub(crate) type Identity = (u64, u64);

/// Where some process had a segment's two files. Each `shm` goes by the fields that suit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    /// Random, and never reused.
    pub id: u128,
    pub pid: u64,
    pub data_fd: u64,
    pub ledger_fd: u64,
    /// That of the data.
    pub identity: Identity,
}
