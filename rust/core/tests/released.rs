//! The examples of the first release, as they were written. They must compile and pass for ever.

#[test]
fn example_of_axes() -> strideview::Result<()> {
    let map = strideview::AxisMap::new("A / 2, B / 3, A % 2, B % 3", &[("A", 4), ("B", 6)])?;
    assert_eq!(map.position(&[("A", 1), ("B", 4)])?, 10);
    assert_eq!(map.index(22)?, Some(vec![("A", 3), ("B", 4)]));
    Ok::<(), strideview::Error>(())
}

#[test]
fn example_of_dtype() -> strideview::Result<()> {
    use strideview::DType;

    assert_eq!("float32".parse::<DType>()?, DType::of::<f32>());
    assert_eq!("q4_0".parse::<DType>()?.bytes_for(64)?, 36);
    Ok::<(), strideview::Error>(())
}

#[cfg(feature = "formats")]
#[test]
fn example_of_io() -> strideview::Result<()> {
    use strideview::{FileMode, Tensors, View};

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let weight = View::from_vec(vec![1_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    Tensors::save(&path, &[("weight", &weight.t()?)], &[])?;
    let (name, loaded) = &Tensors::load(&path, FileMode::Read)?.views[0];
    assert_eq!((&name[..], loaded.to_vec::<f32>()?), ("weight", vec![1.0, 3.0, 2.0, 4.0]));
    Ok::<(), strideview::Error>(())
}

#[test]
fn example_of_layout() -> strideview::Result<()> {
    use strideview::{Layout, Order};

    let image = Layout::contiguous(&[4, 6], 2, Order::C)?;
    let right = image.index(&[(..).into(), (3..).into()])?;
    assert_eq!((right.shape(), right.strides(), right.span()), (&[4, 3][..], &[12, 2][..], 6..48));
    Ok::<(), strideview::Error>(())
}

#[test]
fn example_of_lib() -> strideview::Result<()> {
    use strideview::{Mode, Order, View};

    let matrix = View::from_vec((0..6_i32).collect(), &[2, 3])?;
    let transposed = matrix.t()?.copy(Order::C)?;
    assert_eq!(transposed.to_vec::<i32>()?, [0, 3, 1, 4, 2, 5]);

    // Disjoint parts can be borrowed mutably at the same time.
    let mut top = matrix.index(&[0.into()])?.map(Mode::Write)?;
    let mut bottom = matrix.index(&[1.into()])?.map(Mode::Write)?;
    top.as_mut_slice::<i32>()?.swap_with_slice(bottom.as_mut_slice()?);
    assert!(matrix.map(Mode::Read).is_err());

    drop((top, bottom));
    assert_eq!(matrix.to_vec::<i32>()?, [3, 4, 5, 0, 1, 2]);
    Ok::<(), strideview::Error>(())
}

#[test]
fn example_of_memory_backend() -> strideview::Result<()> {
    use std::{ops::Range, sync::Mutex};
    use strideview::{Backend, Memory, Mode, Result, View};

    struct Remote(Mutex<Vec<u8>>);

    impl Backend for Remote {
        fn nbytes(&self) -> usize {
            4
        }
        fn pin(&self, bytes: Range<usize>, _: Mode) -> Result<Memory> {
            Ok(Memory::from_vec(self.0.lock().unwrap()[bytes].to_vec()))
        }
        fn unpin(&self, pin: Memory, bytes: Range<usize>, _: Mode) -> Result<()> {
            View::from(pin).read_into(&mut self.0.lock().unwrap()[bytes])
        }
    }

    let view = View::from(Memory::from_backend(Remote(Mutex::new(vec![1, 2, 3, 4]))));
    let mut window = view.index(&[(2..).into()])?.map(Mode::Write)?;
    window.as_mut_slice::<u8>()?.reverse();
    window.unmap()?;
    assert_eq!(view.to_vec::<u8>()?, [1, 2, 4, 3]);
    Ok::<(), strideview::Error>(())
}

#[cfg(feature = "shared")]
#[test]
fn example_of_memory_handle() -> strideview::Result<()> {
    use strideview::{Handle, Memory};

    let memory = Memory::shared(4096)?;
    let message = memory.handle()?.to_bytes();
    assert_eq!(Memory::attach(&Handle::from_bytes(&message)?)?.nbytes(), 4096);
    drop(memory);
    assert!(Memory::attach(&Handle::from_bytes(&message)?).is_err());
    Ok::<(), strideview::Error>(())
}

#[test]
fn example_of_named() -> strideview::Result<()> {
    use strideview::{AxisMap, NamedView, View};

    let rows = View::from_vec((0..6_u8).collect(), &[2, 3])?;
    let rows = NamedView::new(rows, AxisMap::new("H, W", &[("H", 2), ("W", 3)])?)?;
    let columns = rows.read(Some(AxisMap::new("W, H #{0} 3", &[("H", 2), ("W", 3)])?))?;
    assert_eq!(columns.base().to_vec::<u8>()?, [0, 3, 0, 1, 4, 0, 2, 5, 0]);
    Ok::<(), strideview::Error>(())
}

#[test]
fn example_of_view_allocation() -> strideview::Result<()> {
    use strideview::{Allocation, DType};

    let frame = Allocation::default().row_align(0, 64).zeros(&[480, 854, 3], DType::of::<u8>())?;
    assert_eq!(frame.layout().strides(), [2624, 3, 1]);
    Ok::<(), strideview::Error>(())
}
