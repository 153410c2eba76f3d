//! Opening, telling apart and replacing files.
//!
//! Windows neither deletes nor replaces a file that is mapped. It does rename one, and delete one as
//! its last handle closes, provided that all its handles allow that. The standard library's do.

use std::{
    fs::{self, File, Metadata, OpenOptions},
    io,
    os::windows::{fs::OpenOptionsExt, io::AsRawHandle},
    path::Path,
    thread,
    time::Duration,
};

use windows_sys::Win32::{
    Foundation::{
        ERROR_BAD_FILE_TYPE, ERROR_DIRECTORY_NOT_SUPPORTED, ERROR_FILE_EXISTS,
        ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_SHARING_VIOLATION,
    },
    Storage::FileSystem::{
        BY_HANDLE_FILE_INFORMATION, DELETE, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_DELETE_ON_CLOSE,
        FILE_FLAG_OPEN_REPARSE_POINT, FILE_ID_INFO, FILE_TYPE_DISK, FileIdInfo,
        GetFileInformationByHandle, GetFileInformationByHandleEx, GetFileType,
    },
};

use super::{
    call::{check, error, is},
    locks::try_own_byte,
    machine::random_id,
};
use crate::raw::sys::place::Identity;

fn identity_of(file: &File) -> io::Result<Identity> {
    let handle = file.as_raw_handle();
    // SAFETY: it takes no pointer.
    if unsafe { GetFileType(handle) } != FILE_TYPE_DISK {
        return Err(error(ERROR_BAD_FILE_TYPE));
    }
    // On ReFS only the long number is unique, and FAT has only the short one.
    let (mut long, len) = (FILE_ID_INFO::default(), size_of::<FILE_ID_INFO>() as u32);
    // SAFETY: that is the class's structure, and its length.
    if unsafe { GetFileInformationByHandleEx(handle, FileIdInfo, (&raw mut long).cast(), len) } != 0
    {
        let number = u128::from_le_bytes(long.FileId.Identifier);
        return Ok((long.VolumeSerialNumber ^ (number >> 64) as u64, number as u64));
    }
    let mut short = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the pointer is to a local.
    check(unsafe { GetFileInformationByHandle(handle, &mut short) })?;
    let number = u64::from(short.nFileIndexHigh) << 32 | u64::from(short.nFileIndexLow);
    Ok((short.dwVolumeSerialNumber.into(), number))
}

pub(crate) fn status(file: &File) -> io::Result<(Identity, Metadata)> {
    Ok((identity_of(file)?, file.metadata()?))
}

pub(crate) fn identity_at(path: &Path) -> io::Result<Identity> {
    identity_of(&OpenOptions::new().access_mode(0).open(path)?)
}

/// Opens a file to map it.
pub(crate) fn open(path: &Path, write: bool) -> io::Result<File> {
    // Without the flag, a folder would be refused as if for lack of permission.
    let mut options = OpenOptions::new();
    options.read(true).write(write).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    // A virus scanner or a backup may have it to itself for a moment.
    for _ in 0..10 {
        match options.open(path) {
            Err(cause) if is(&cause, ERROR_SHARING_VIOLATION) => {
                thread::sleep(Duration::from_millis(10));
            }
            opened => return opened,
        }
    }
    options.open(path)
}

/// Fails with `AlreadyExists` if the name is taken, even by a file that is being deleted.
pub(in crate::raw::sys) fn create_new(path: &Path, _model: Option<&Metadata>) -> io::Result<File> {
    File::create_new(path).map_err(|cause| {
        let is_listed = || {
            let mut names = path.parent()?.read_dir().ok()?.flatten();
            names.find(|entry| Some(&*entry.file_name()) == path.file_name())
        };
        let is_taken = cause.kind() == io::ErrorKind::PermissionDenied && is_listed().is_some();
        if is_taken { error(ERROR_FILE_EXISTS) } else { cause }
    })
}

/// Whether the error says that a file has been removed. Access is denied to one that is being so.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
}

/// Refuses a folder. [`status`] refuses a device or a pipe.
pub(crate) fn require_regular(status: &Metadata) -> io::Result<()> {
    if status.is_dir() { Err(error(ERROR_DIRECTORY_NOT_SUPPORTED)) } else { Ok(()) }
}

/// A new file has the permissions that its folder passes on.
pub(in crate::raw::sys) fn copy_permissions(_from: &Metadata, _to: &File) {}

/// Marks a file as in use while it is open. A lock on all of it would keep readers out.
pub(in crate::raw::sys) fn try_claim(file: &File) -> io::Result<bool> {
    try_own_byte(file, 0)
}

/// Removes a file. If it is mapped, its name stays until its last handle has closed.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Err(cause),
        _ => {
            let flags = FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT;
            OpenOptions::new().access_mode(DELETE).custom_flags(flags).open(path).map(drop)
        }
    })
}

/// Frees a file's name, whoever has it mapped. Until its last handle has closed, it has a draft's.
pub(crate) fn unlink(path: &Path) -> io::Result<()> {
    let aside = path.with_file_name(format!(".strideview-{:016x}-0", random_id()? as u64));
    fs::rename(path, &aside).map(|()| _ = remove(&aside))
}

/// Renames a file over another. One that is in use is first moved aside, so for an instant the name
/// leads nowhere.
pub(in crate::raw::sys) fn replace(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && to.is_file() => {
            let aside = to.with_file_name(format!(".strideview-old-{:032x}", random_id()?));
            fs::rename(to, &aside)?;
            let renamed = fs::rename(from, to);
            let _ = if renamed.is_ok() { unlink(&aside) } else { fs::rename(&aside, to) };
            renamed
        }
        renamed => renamed,
    }
}

pub(crate) fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // Some network drives cannot.
        Err(cause) if is(&cause, ERROR_INVALID_FUNCTION) || is(&cause, ERROR_NOT_SUPPORTED) => {
            Ok(())
        }
        synced => synced,
    }
}

/// Windows documents no call that waits for a folder's changes.
pub(crate) fn sync_folder(_: &Path) {}
