//! dma-bufs on a real kernel. `.ci/dmabuf` runs these under QEMU.

#![cfg(target_os = "linux")]

use std::{fs::File, os::unix::fs::MetadataExt};

use strideview::{Allocation, DType, ErrorKind, FileMode, Memory, MemoryKind, Mode, Result, View};

fn frame() -> Result<View> {
    Allocation::default().dma_buf().row_align(0, 64).zeros(&[3, 5], DType::of::<u16>())
}

fn descriptor(view: &View) -> File {
    view.memory().fd().unwrap().try_clone_to_owned().unwrap().into()
}

/// The flags of each dma-buf `ioctl`, as the kernel's own tracer sees them.
fn syncs(during: impl FnOnce()) -> Vec<u64> {
    let tracing = |name: &str| format!("/sys/kernel/tracing/{name}");
    let probe = "p:sync dma_buf_ioctl flags=+u0($arg3):u64";
    if std::fs::read_to_string(tracing("kprobe_events")).unwrap().is_empty() {
        std::fs::write(tracing("kprobe_events"), probe).unwrap();
        std::fs::write(tracing("events/kprobes/sync/enable"), "1").unwrap();
    }
    std::fs::write(tracing("trace"), "").unwrap();
    during();
    let trace = std::fs::read_to_string(tracing("trace")).unwrap();
    trace.lines().filter_map(|line| line.split_once("flags=")?.1.parse().ok()).collect()
}

#[test]
#[ignore = "needs /dev/dma_heap/system"]
fn a_descriptor_from_elsewhere_is_the_same_bytes() -> Result<()> {
    let frame = frame()?;
    frame.t()?.copy_from(&View::from_vec((0..15_u16).collect(), &[5, 3])?)?;
    let other = View::from(Memory::from_file(descriptor(&frame), FileMode::Read)?);
    assert_eq!((other.memory().kind(), other.is_readonly()), (MemoryKind::DmaBuf, true));
    assert_eq!(other.layout().size() as u64, descriptor(&frame).metadata().unwrap().size());
    assert_eq!(
        other.reinterpret(DType::of::<u16>())?.to_vec::<u16>()?[32..38],
        [1, 4, 7, 10, 13, 0]
    );
    assert_eq!(other.data_ptr().unwrap_err().kind(), ErrorKind::NotHost);

    let window = frame.index(&[1.into()])?.map(Mode::Write)?.into_view();
    assert!(window.shares_memory(&other, 1000)? && window.data_ptr().is_ok());
    assert_eq!(other.to_vec::<u8>().unwrap_err().kind(), ErrorKind::Alias);
    window.copy_from(&window.flip(None)?)?;
    drop(window);
    frame.copy_from(&frame.flip(Some(&[0]))?)?;
    assert_eq!(frame.to_vec::<u16>()?[..10], [2, 5, 8, 11, 14, 13, 10, 7, 4, 1]);
    Ok(())
}

#[test]
#[ignore = "needs /dev/dma_heap/system and tracefs"]
fn every_access_is_bracketed_and_ended_once() -> Result<()> {
    // READ is 1, WRITE 2 and END 4.
    let frame = frame()?;
    assert_eq!(syncs(|| frame.fill(1_u16).unwrap()), [3, 7]);
    assert_eq!(syncs(|| drop(frame.to_vec::<u16>())), [1, 5]);
    assert_eq!(syncs(|| drop(frame.map(Mode::Read))), [1, 5]);
    let window = || {
        let mut window = frame.map(Mode::Write).unwrap();
        window.unmap().and(window.unmap()).unwrap();
    };
    assert_eq!(syncs(window), [3, 7]);
    assert_eq!(syncs(|| frame.map(Mode::Write).unwrap().into_view().fill(2_u16).unwrap()), [3, 7]);
    Ok(())
}
