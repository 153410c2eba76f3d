//! The overlap solver and the leases, against sets of bytes.

mod random;

use fastrand::Rng;
use random::{bytes, position, positions};
use strideview::{DEFAULT_MAX_WORK, DType, ErrorKind, Layout, Memory, Mode, View, Window};

fn view(memory: &Memory, layout: &Layout) -> View {
    let dtype = DType::opaque("item", layout.itemsize()).unwrap();
    View::new(memory.clone(), dtype, layout.clone()).unwrap()
}

#[test]
fn the_solver_finds_a_shared_byte_exactly_when_there_is_one() {
    let (mut rng, memory, mut shared) = (Rng::with_seed(1), Memory::heap(1000).unwrap(), 0);
    for _ in 0..5000 {
        let (a, b) = (random::wild(&mut rng), random::wild(&mut rng));
        let (first, second, shares) =
            (view(&memory, &a), view(&memory, &b), !bytes(&a).is_disjoint(&bytes(&b)));
        assert_eq!(first.shares_memory(&second, DEFAULT_MAX_WORK).unwrap(), shares, "{a:?} {b:?}");
        let found = first.overlap(&second, DEFAULT_MAX_WORK).unwrap();
        assert_eq!(found.is_some(), shares);
        if let Some(found) = found {
            let (at_a, at_b) = (position(&a, &found.index_a), position(&b, &found.index_b));
            assert!(at_a < at_b + b.itemsize() && at_b < at_a + a.itemsize(), "{a:?} {b:?}");
            shared += 1;
        }
        let repeats = bytes(&a).len() < positions(&a).len() * a.itemsize();
        assert_eq!(first.is_readonly(), repeats, "{a:?}");
    }
    assert!((1000..4000).contains(&shared));
}

fn leases_follow_sets_of_bytes(memory: Memory) {
    let (mut rng, mut live, mut refused) =
        (Rng::with_seed(2), Vec::<(Window, Layout, Mode)>::new(), 0);
    for _ in 0..4000 {
        let layout = random::wild(&mut rng);
        let view = view(&memory, &layout);
        let mode = if view.is_readonly() || rng.bool() { Mode::Read } else { Mode::Write };
        let clashing = |mode| {
            let clashes = |(_, theirs, held): &&(_, Layout, Mode)| {
                [mode, *held].contains(&Mode::Write) && !bytes(theirs).is_disjoint(&bytes(&layout))
            };
            live.iter().filter(clashes).count()
        };
        let read = view.read_into(&mut vec![0; layout.nbytes()]);
        assert_eq!(read.is_ok(), clashing(Mode::Read) == 0, "{layout:?}");
        let expected = clashing(mode);
        match view.map(mode) {
            Ok(window) => {
                assert_eq!(expected, 0, "{layout:?}");
                live.push((window, layout, mode));
            }
            Err(error) => {
                assert_eq!((error.kind(), error.conflicts().len()), (ErrorKind::Alias, expected));
                refused += 1;
            }
        }
        if live.len() > 8 {
            live.swap_remove(rng.usize(..live.len()));
        }
    }
    assert!((500..3500).contains(&refused));
}

#[test]
fn a_lease_on_the_heap_is_refused_exactly_when_it_shares_a_byte_with_a_writer() {
    leases_follow_sets_of_bytes(Memory::heap(1000).unwrap());
}

#[cfg(feature = "shared")]
#[test]
fn so_is_one_on_shared_memory() {
    leases_follow_sets_of_bytes(Memory::shared(1000).unwrap());
}

#[test]
fn a_reader_never_sees_half_of_another_threads_fill() {
    let whole = View::zeros(&[300, 300], DType::of::<u32>()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..200_u32).for_each(|value| whole.fill(value).unwrap()));
        for _ in 0..200 {
            let items = whole.t().unwrap().to_vec::<u32>().unwrap();
            assert!(items.iter().all(|&item| item == items[0]));
        }
    });
}
