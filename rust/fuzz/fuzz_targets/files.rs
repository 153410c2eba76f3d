//! Any bytes are a `Format` error, or tensors that can be read. The first byte picks how the file
//! begins, which spares the fuzzer finding the magic.

#![no_main]

use strideview::{DType, ErrorKind, FileMode, Memory, Order, Tensors, View, embed};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = match input {
        [0, rest @ ..] => [b"GGUF\x03\0\0\0", rest].concat(),
        [1, data, rest @ ..] => {
            let json =
                [br#"{"a":{"dtype":"F4","data_offsets":[0,8],"shape":["#, rest, b"]}}"].concat();
            [&(json.len() as u64).to_le_bytes()[..], &json, &vec![0; usize::from(*data)]].concat()
        }
        [2, rest @ ..] => [br#"{"weight_map":{"#, rest].concat(),
        _ => input.to_vec(),
    };
    match embed::measure_pickle(&View::from_vec(file.clone(), &[file.len()]).unwrap()) {
        Ok(len) => assert_eq!(file[len - 1], b'.', "a pickle ends with STOP"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
    }
    // No shard can be found in a folder that is not there.
    let path = std::path::Path::new("no such folder/model-00001-of-00002.gguf");
    match Tensors::load_mapped(path, Memory::from_vec(file), FileMode::Read) {
        Err(error) if error.kind() == ErrorKind::Os => {}
        Err(error) => assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
        Ok(tensors) => {
            for (_, view) in tensors.views {
                view.read_into(&mut vec![0; view.layout().nbytes()]).unwrap();
                if view.dtype().block_size() > 1 && !view.layout().is_empty() {
                    view.copy_as(DType::of::<f32>(), Order::F).unwrap();
                }
            }
        }
    }
});
