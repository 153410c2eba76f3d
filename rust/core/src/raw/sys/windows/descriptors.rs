//! A process may have millions of handles, so nothing needs to make room for them.

use std::{
    fs::File,
    io,
    os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle},
};

pub(crate) type Descriptor<'a> = BorrowedHandle<'a>;

pub(crate) fn borrow(file: &File) -> Descriptor<'_> {
    file.as_handle()
}

pub(crate) fn number(file: &File) -> u64 {
    file.as_raw_handle().addr() as u64
}

pub(crate) use with_room as keep;

pub(crate) fn with_room<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    open()
}

pub(crate) fn stow(file: File) -> File {
    file
}

pub(crate) fn require_spare(_: &File) -> io::Result<()> {
    Ok(())
}

pub(crate) fn is_exhausted(_: &io::Error) -> bool {
    false
}
