//! Sends frames to whoever has the queue of that name, such as `docs/examples/consumer.py`.
//!
//!     cargo run --release --example producer -- NAME

use strideview::{Allocation, DType, Queue, Result};

fn main() -> Result<()> {
    let name = std::env::args().nth(1).unwrap_or("camera".into());
    let queue = Queue::builder().name(name.as_str()).max_len(4).open()?;
    let frames = Allocation::default().arena(queue.arena());
    for number in 0..100_u8 {
        let frame = frames.empty(&[1080, 1920, 3], DType::of::<u8>())?;
        frame.fill(number)?;
        queue.put(&frame, None)?;
    }
    Ok(())
}
