//! The files of shared memory. `linux::shm` has the same names, and says what each promises.

use std::{
    env,
    ffi::OsString,
    fs::{self, File, OpenOptions},
    io,
    os::windows::{
        ffi::{OsStrExt, OsStringExt},
        fs::OpenOptionsExt,
        io::{AsRawHandle, HandleOrInvalid, OwnedHandle},
    },
    path::{Path, PathBuf},
    ptr,
};

use windows_sys::Win32::{
    Foundation::{GENERIC_READ, GENERIC_WRITE},
    Storage::FileSystem::{
        FILE_ATTRIBUTE_NOT_CONTENT_INDEXED, FILE_ATTRIBUTE_TEMPORARY, FILE_SHARE_DELETE,
        FILE_SHARE_READ, FILE_SHARE_WRITE, GetDiskFreeSpaceExW, GetFinalPathNameByHandleW,
        ReOpenFile,
    },
    System::{
        IO::DeviceIoControl,
        Ioctl::{FILE_ZERO_DATA_INFORMATION, FSCTL_SET_SPARSE, FSCTL_SET_ZERO_DATA},
        Memory::{CreateFileMappingW, PAGE_READWRITE},
    },
};

pub(crate) use super::cache::reserve as make_fixed;
use super::call::{check, owned};
pub(crate) use crate::raw::sys::lacking::in_folder::*;

/// The length that a growing file starts with.
pub(crate) const GROWING_LEN: u64 = 0;

/// The user's local data, to which Windows admits no other user.
pub(crate) fn usual_parent() -> io::Result<PathBuf> {
    let set = env::var_os("LOCALAPPDATA").filter(|path| !path.is_empty()).map(PathBuf::from);
    set.or_else(|| Some(env::home_dir()?.join(r"AppData\Local")))
        .ok_or_else(|| io::Error::other("this user has no profile: set STRIDEVIEW_SHARED_DIR"))
}

/// The folder in `parent`, which is made if need be, and has its permissions.
pub(crate) fn own_folder(parent: &Path) -> io::Result<PathBuf> {
    let folder = parent.join("strideview");
    if !folder.is_dir() {
        fs::create_dir_all(&folder)?;
    }
    Ok(folder)
}

/// No other user can enter the folder.
pub(crate) fn is_own(_: &fs::Metadata) -> bool {
    true
}

/// No room can be set aside in a hole of a sparse file, so this only sees to its length.
pub(crate) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    prepare_to_map(file, start + len)
}

pub(crate) fn free_bytes(folder: &Path) -> io::Result<u64> {
    // A share's name needs the last separator.
    let path = Vec::from_iter(folder.join("").as_os_str().encode_wide().chain([0]));
    let (mut free, unasked) = (0, ptr::null_mut());
    // SAFETY: the path ends with a zero, and the other pointers are to a local or may be null.
    check(unsafe { GetDiskFreeSpaceExW(path.as_ptr(), &mut free, unasked, unasked) }).map(|()| free)
}

/// A new file, which the system is asked to keep off the disk while it has memory.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    let attributes = FILE_ATTRIBUTE_TEMPORARY | FILE_ATTRIBUTE_NOT_CONTENT_INDEXED;
    OpenOptions::new().read(true).write(true).create_new(true).attributes(attributes).open(path)
}

/// The same file, with locks of its own. It needs no path, which some RAM disks cannot give.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    // SAFETY: it takes no pointer, and the result is invalid or a new handle.
    let again = unsafe {
        let handle = ReOpenFile(file.as_raw_handle(), GENERIC_READ | GENERIC_WRITE, sharing, 0);
        HandleOrInvalid::from_raw_handle(handle)
    };
    OwnedHandle::try_from(again).map(File::from).map_err(|_| io::Error::last_os_error())
}

/// The path that an open file has.
pub(crate) fn path_of(file: &File) -> io::Result<PathBuf> {
    let mut path = vec![0; 512];
    loop {
        let (into, room) = (path.as_mut_ptr(), path.len() as u32);
        // SAFETY: it writes at most `room` characters.
        match unsafe { GetFinalPathNameByHandleW(file.as_raw_handle(), into, room, 0) } {
            0 => return Err(io::Error::last_os_error()),
            len if len < room => return Ok(OsString::from_wide(&path[..len as usize]).into()),
            needed => path.resize(needed as usize + 1, 0),
        }
    }
}

/// # Safety
///
/// `code` reads `input` or nothing, and has no output. The file is not open for overlapped work.
unsafe fn control<T>(file: &File, code: u32, input: Option<&T>) -> io::Result<()> {
    let (input, len) = input.map_or((ptr::null(), 0), |it| (ptr::from_ref(it), size_of::<T>()));
    let (handle, output, overlapped) = (file.as_raw_handle(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller's promise.
    check(unsafe {
        DeviceIoControl(handle, code, input.cast(), len as u32, output, 0, &mut 0, overlapped)
    })
}

/// Gives a new file `len` zeros that take no room.
pub(crate) fn make_sparse(file: &File, len: u64) -> io::Result<()> {
    // SAFETY: with no input it sets the mark, and `create` opened the file.
    unsafe { control::<()>(file, FSCTL_SET_SPARSE, None) }.map_err(|cause| {
        io::Error::other(format!("its folder needs sparse files, as NTFS and ReFS have: {cause}"))
    })?;
    file.set_len(len)
}

/// A view cannot reach beyond its file. Making a larger section lengthens the file, and unlike
/// setting its length can never shorten it.
pub(crate) fn prepare_to_map(file: &File, end: usize) -> io::Result<()> {
    if end as u64 <= file.metadata()?.len() {
        return Ok(());
    }
    let (handle, high, low) = (file.as_raw_handle(), (end as u64 >> 32) as u32, end as u32);
    // SAFETY: both pointers may be null, and the result is null or a new handle.
    unsafe {
        owned(CreateFileMappingW(handle, ptr::null(), PAGE_READWRITE, high, low, ptr::null()))
    }
    .map(drop)
}

/// It only asks. Windows may keep the pages of a file that is mapped, and then they are reused.
pub(crate) fn discard(file: &File, start: usize, len: usize) -> io::Result<()> {
    let bytes = FILE_ZERO_DATA_INFORMATION {
        FileOffset: start as i64,
        BeyondFinalZero: (start + len) as i64,
    };
    // SAFETY: that is the code's structure, and a segment's files are opened in the ordinary way.
    let _ = unsafe { control(file, FSCTL_SET_ZERO_DATA, Some(&bytes)) };
    Ok(())
}
