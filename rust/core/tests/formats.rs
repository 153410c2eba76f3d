//! Model files, against the safetensors crate and against damage.

#![cfg(feature = "formats")]

mod random;

use std::io;

use fastrand::Rng;
use safetensors::SafeTensors;
use strideview::{DType, Error, ErrorKind, FileMode, Memory, Save, Tensors, Value, View};

fn bytes_of(view: &View) -> Vec<u8> {
    let mut bytes = vec![0; view.layout().nbytes()];
    view.read_into(&mut bytes).unwrap();
    bytes
}

/// A strided view, and its items in C order.
fn tensor(rng: &mut Rng) -> (View, Vec<u8>) {
    let dtype: DType =
        rng.choice(["uint8", "bfloat16", "float32", "int64"]).unwrap().parse().unwrap();
    let shape = random::shape(rng, 5);
    let layout = random::tame(rng, &shape, dtype.itemsize());
    let bytes = Vec::from_iter((0..layout.span().end).map(|_| rng.u8(..)));
    let items =
        random::positions(&layout).into_iter().flat_map(|at| &bytes[at..at + dtype.itemsize()]);
    let items = items.copied().collect();
    (View::new(Memory::from_vec(bytes), dtype, layout).unwrap(), items)
}

#[test]
fn what_is_saved_reads_the_same_here_and_in_the_safetensors_crate() {
    let (mut rng, folder) = (Rng::with_seed(1), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.safetensors");
    for _ in 0..40 {
        let tensors =
            Vec::from_iter((0..rng.usize(..6)).map(|i| (format!("é\"{i}"), tensor(&mut rng))));
        let views = Vec::from_iter(tensors.iter().map(|(name, (view, _))| (&name[..], view)));
        Save::new().write(&path, &views, &[("key", "a\nb")]).unwrap();
        let (file, ours) =
            (std::fs::read(&path).unwrap(), Tensors::load(&path, FileMode::Read).unwrap());
        let theirs = SafeTensors::deserialize(&file).unwrap();
        assert_eq!([ours.views.len(), theirs.len()], [tensors.len(); 2]);
        assert_eq!(ours.metadata, [("key".into(), Value::Text("a\nb".into()))]);
        for (name, (view, items)) in &tensors {
            let (_, loaded) = ours.views.iter().find(|(other, _)| other == name).unwrap();
            let tensor = theirs.tensor(name).unwrap();
            assert_eq!((tensor.shape(), tensor.data()), (view.shape(), &items[..]));
            assert_eq!(
                (loaded.shape(), loaded.dtype(), &bytes_of(loaded)),
                (view.shape(), view.dtype(), items)
            );
        }
    }
}

/// Version 3, with one key and a q8_0 tensor of 2 by 32.
fn gguf() -> Vec<u8> {
    let (short, long) = (|n: u32| n.to_le_bytes().to_vec(), |n: u64| n.to_le_bytes().to_vec());
    let text = |text: &str| [long(text.len() as u64), text.into()].concat();
    let counts = [b"GGUF".to_vec(), short(3), long(1), long(1)];
    let key = [text("sizes"), short(9), short(4), long(2), short(7), short(8)];
    let tensor = [text("weight"), short(2), long(32), long(2), short(8), long(0)];
    let mut file = [counts.concat(), key.concat(), tensor.concat()].concat();
    file.resize(file.len().next_multiple_of(32), 0);
    file.into_iter().chain(0..68).collect()
}

#[test]
fn a_gguf_file_gives_its_tensors_in_c_order() {
    let Tensors { views, metadata, .. } = Tensors::parse(Memory::from_vec(gguf())).unwrap();
    assert_eq!(metadata, [("sizes".into(), Value::List(vec![Value::Int(7), Value::Int(8)]))]);
    assert_eq!((views[0].1.shape(), bytes_of(&views[0].1)), (&[2, 32][..], Vec::from_iter(0..68)));
}

#[test]
fn a_cut_file_is_refused_and_a_damaged_one_is_refused_or_readable() {
    let (mut rng, folder) = (Rng::with_seed(2), tempfile::tempdir().unwrap());
    let (path, weight) =
        (folder.path().join("a"), View::from_vec(vec![1_f32; 6], &[2, 3]).unwrap());
    Save::new().write(&path, &[("a", &weight), ("b", &weight)], &[]).unwrap();
    for file in [std::fs::read(path).unwrap(), gguf()] {
        for len in 0..file.len() {
            let error = Tensors::parse(Memory::from_vec(file[..len].to_vec())).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Format, "{len} bytes: {error}");
        }
        for _ in 0..3000 {
            let mut damaged = file.clone();
            (0..rng.usize(1..4)).for_each(|_| damaged[rng.usize(..file.len())] = rng.u8(..));
            match Tensors::parse(Memory::from_vec(damaged)) {
                Ok(tensors) => assert!(
                    tensors.views.iter().map(|(_, view)| bytes_of(view).len()).sum::<usize>()
                        < file.len()
                ),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
            }
        }
    }
}

#[test]
fn a_callback_cancels_a_save_and_nothing_is_left() {
    let (folder, weight) =
        (tempfile::tempdir().unwrap(), View::from_vec(vec![1_f32], &[1]).unwrap());
    let mut cancel = |_, _| Err(Error::cancelled());
    let save = Save::new().progress(&mut cancel);
    let error =
        save.write(folder.path().join("a.safetensors"), &[("a", &weight)], &[]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_systems_error_is_the_source() {
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("absent");
    let converted = Error::from(std::fs::read(&absent).unwrap_err());
    for error in [Tensors::load(&absent, FileMode::Read).unwrap_err(), converted] {
        let source =
            std::error::Error::source(&error).and_then(|it| it.downcast_ref::<io::Error>());
        assert_eq!(
            (error.kind(), source.unwrap().kind()),
            (ErrorKind::Os, io::ErrorKind::NotFound)
        );
    }
}
