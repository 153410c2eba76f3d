//! Typed access through windows.

use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use strideview::{
    Backend, DType, ErrorKind, Layout, Memory, Mode, Order, Result, View,
    embed::{self, Derivation::*},
};

fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it is refused").kind()
}

fn matrix() -> View {
    View::from_vec((0..24_u32).collect(), &[4, 6]).unwrap()
}

#[test]
fn threads_write_disjoint_tiles_at_once() -> Result<()> {
    let image = matrix();
    let mut windows =
        image.tiles(&[2, 4])?.map(|tile| tile.map(Mode::Write)).collect::<Result<Vec<_>>>()?;
    std::thread::scope(|threads| {
        for (window, shade) in windows.iter_mut().zip(1_u32..) {
            threads.spawn(move || window.rows_mut().unwrap().for_each(|row| row.fill(shade)));
        }
    });
    let refusal = image.index(&[1.into()])?.to_vec::<u32>().unwrap_err();
    assert_eq!((refusal.kind(), refusal.conflicts().len()), (ErrorKind::Alias, 2));
    drop(windows);
    assert_eq!(image.to_vec::<u32>()?[6..18], [1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 4, 4]);
    Ok(())
}

#[test]
fn each_failing_of_typed_access_has_its_own_kind() -> Result<()> {
    assert_eq!(kind(matrix().map(Mode::Read)?.as_slice::<i32>()), ErrorKind::DType);
    assert_eq!(kind(matrix().map(Mode::Read)?.as_mut_slice::<u32>()), ErrorKind::ReadOnly);
    assert_eq!(kind(matrix().t()?.map(Mode::Read)?.rows::<u32>()), ErrorKind::NeedsCopy);
    let odd = View::new(Memory::heap(9)?, DType::of::<u32>(), Layout::new(&[2], 4, &[4], 1)?)?;
    assert_eq!(kind(odd.map(Mode::Read)?.as_slice::<u32>()), ErrorKind::Misaligned);
    let exported = matrix();
    exported.data_ptr()?;
    assert_eq!(kind(exported.map(Mode::Read)?.as_slice::<u32>()), ErrorKind::Foreign);
    #[cfg(feature = "shared")]
    {
        let shared = matrix().copy(strideview::Allocation::default().shared())?;
        assert_eq!(kind(shared.map(Mode::Read)?.as_slice::<u32>()), ErrorKind::Foreign);
    }
    Ok(())
}

#[test]
fn an_unmapped_window_is_an_empty_slice() -> Result<()> {
    let view = matrix();
    let mut window = view.index(&[1.into()])?.map(Mode::Write)?;
    assert_eq!(window.as_slice::<u32>()?, [6, 7, 8, 9, 10, 11]);
    window.unmap()?;
    assert!(window.is_closed() && window.as_mut_slice::<u32>()?.is_empty());
    assert_eq!(kind(window.into_view().fill(0_u32)), ErrorKind::Closed);
    view.fill(0_u32)
}

#[test]
fn a_view_inside_a_lease_cannot_write_under_a_slice_lent_inside_it() -> Result<()> {
    let inside = matrix().map(Mode::Write)?.into_view();
    let row = inside.index(&[0.into()])?.map(Mode::Read)?;
    assert_eq!(kind(inside.fill(9_u32)), ErrorKind::Alias);
    inside.index(&[(1..).into()])?.fill(9_u32)?;
    assert_eq!(row.as_slice::<u32>()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn contending_threads_lose_no_update() -> Result<()> {
    let counter = View::zeros(&[], DType::of::<u64>())?;
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..5000 {
                    counter
                        .map_timeout(Mode::Write, None)
                        .unwrap()
                        .as_mut_slice::<u64>()
                        .unwrap()[0] += 1;
                }
            });
        }
    });
    let held = counter.map(Mode::Read)?;
    assert_eq!(
        kind(counter.map_timeout(Mode::Write, Some(Duration::from_millis(5)))),
        ErrorKind::Alias
    );
    assert_eq!(held.as_slice::<u64>()?, [20_000]);
    Ok(())
}

#[test]
fn large_copies_from_several_threads_share_the_pool() -> Result<()> {
    let source = View::from_vec((0..1_u32 << 20).collect(), &[1024, 1024])?;
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                let copy = source.t().unwrap().copy(Order::C).unwrap().to_vec::<u32>().unwrap();
                assert!(copy.iter().zip(0..).all(|(&x, i)| x == i % 1024 * 1024 + i / 1024));
            });
        }
    });
    Ok(())
}

/// A backend whose pins are all the same heap memory.
struct Device {
    bytes: Memory,
    lends: bool,
}

impl Backend for Device {
    fn nbytes(&self) -> usize {
        self.bytes.nbytes()
    }

    fn pin(&self, _: Range<usize>, _: Mode) -> Result<Memory> {
        Ok(self.bytes.clone())
    }

    fn lends(&self) -> bool {
        self.lends
    }
}

#[test]
fn the_host_side_of_a_backends_window_cannot_be_leased_past_it() -> Result<()> {
    for lends in [false, true] {
        let bytes = Memory::heap(4)?;
        let remote = View::from(Memory::from_backend(Device { bytes: bytes.clone(), lends }));
        let inside = remote.map(Mode::Write)?.into_view();
        let past = View::from(inside.memory().clone());
        let mut first = inside.map(Mode::Write)?;
        first.as_mut_slice::<u8>()?.fill(7);
        assert_eq!(kind(past.map(Mode::Write)), ErrorKind::Alias);
        assert_eq!(kind(past.to_vec::<u8>()), ErrorKind::Alias);
        drop((first, inside));
        assert_eq!(View::from(bytes).to_vec::<u8>()?, [7; 4]);
    }
    Ok(())
}

#[test]
fn a_backend_cannot_pin_bytes_that_are_lent_as_a_slice() -> Result<()> {
    for lends in [false, true] {
        let bytes = Memory::heap(4)?;
        let _lent = View::from(bytes.clone()).map(Mode::Write)?;
        let remote = View::from(Memory::from_backend(Device { bytes, lends }));
        assert_eq!(kind(remote.map(Mode::Read)), ErrorKind::Alias);
        // A source that overlaps its destination is set aside first, by another path.
        assert_eq!(kind(remote.copy_from(&remote.flip(None)?)), ErrorKind::Alias);
    }
    Ok(())
}

#[test]
fn a_window_that_can_be_ended_from_outside_lends_no_slices() -> Result<()> {
    let remote = View::from(Memory::from_backend(Device { bytes: Memory::heap(4)?, lends: false }));
    let outer = embed::map(&remote, Mode::Write, None, None, false)?;
    assert_eq!(kind(outer.map(Mode::Write)?.as_mut_slice::<u8>()), ErrorKind::Foreign);
    Ok(())
}

#[test]
fn deriving_into_any_other_view_gives_what_deriving_does() -> Result<()> {
    let whole = matrix();
    let top = whole.index(&[(..2).into()])?.map(Mode::Write)?.into_view();
    let bottom = whole.index(&[(2..).into()])?.as_readonly();
    let others = [top, whole.index(&[3.into()])?, whole.reinterpret(DType::of::<f32>())?, matrix()];
    let same = DType::of::<u32>();
    let derivations = [Index(&[]), Transpose(&[0, 1]), Reshape(&[2, 6]), Reinterpret(&same)];
    for (derive, other) in derivations.iter().flat_map(|d| others.iter().map(move |o| (d, o))) {
        let mut out = other.clone();
        embed::derive_into(&bottom, *derive, &mut out)?;
        assert_eq!((out.layout(), out.to_vec::<u32>()?), (bottom.layout(), bottom.to_vec()?));
        assert!(out.is_readonly() && !out.is_in_window());
    }
    let bytes = Layout::contiguous(&[48], 1, Order::C)?;
    assert_eq!(kind(bottom.lay_out(DType::of::<u64>(), bytes)), ErrorKind::Layout);
    Ok(())
}

#[test]
fn a_backend_that_changes_its_answer_is_held_to_its_first() -> Result<()> {
    struct Fickle(Memory, AtomicUsize);

    impl Backend for Fickle {
        fn nbytes(&self) -> usize {
            4
        }

        fn pin(&self, _: Range<usize>, _: Mode) -> Result<Memory> {
            Ok(self.0.clone())
        }

        fn lends(&self) -> bool {
            self.1.fetch_add(1, Ordering::Relaxed) < 2
        }
    }

    let bytes = Memory::heap(4)?;
    let _lent = View::from(bytes.clone()).map(Mode::Read)?;
    let remote = View::from(Memory::from_backend(Fickle(bytes, 0.into())));
    assert_eq!(kind(embed::map(&remote, Mode::Write, None, None, true)), ErrorKind::Alias);
    Ok(())
}

#[test]
fn a_view_joins_only_a_window_on_its_own_memory() -> Result<()> {
    let whole = View::from(Memory::heap(4)?);
    let _lent = whole.index(&[(2..).into()])?.map(Mode::Read)?;
    let device = Device { bytes: whole.memory().clone(), lends: true };
    let outer = embed::map(&Memory::from_backend(device).into(), Mode::Write, None, None, false)?;
    let mut ended = outer.index(&[(..2).into()])?.map(Mode::Write)?;
    ended.unmap()?;
    assert_eq!(kind(embed::inside(whole, &ended.into_view()).fill(9_u8)), ErrorKind::Alias);
    Ok(())
}
