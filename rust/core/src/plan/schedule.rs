//! Orders the boxes of a copy that overlaps itself.
//!
//! Writing a box may destroy what others have yet to read, so those are first set aside in *slots*.
//! To flip four boxes in place, set box 3's source aside, write box 0, and write box 3 from its slot.
//! The same slot then serves boxes 1 and 2. A square transpose pairs off in the same way.

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// Copies the box's source to the slot.
    SetAside { number: usize, slot: usize },
    /// Writes the box from its source, or from a slot, which is then free.
    Write { number: usize, slot: Option<usize> },
}

pub(crate) struct Schedule {
    pub actions: Vec<Action>,
    pub slots: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    InPlace,
    InSlot(usize),
    Used,
}

impl Schedule {
    /// `destroys(i, j)` says whether writing box `i` changes the source of box `j`.
    pub fn new(count: usize, destroys: impl Fn(usize, usize) -> bool) -> Self {
        let (mut victims, mut threats) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        for (i, j) in (0..count)
            .flat_map(|i| (0..count).map(move |j| (i, j)))
            .filter(|&(i, j)| destroys(i, j))
        {
            victims[i].push(j);
            threats[j].extend((i != j).then_some(i));
        }
        // How many more slots are in use once a box has been written.
        let others = |i: usize| victims[i].iter().filter(|&&j| j != i).count() as isize;
        let mut costs = Vec::from_iter((0..count).map(others));
        let (mut sources, mut free) = (vec![Source::InPlace; count], Vec::new());
        let mut schedule = Self { actions: Vec::new(), slots: 0 };
        while let Some(next) =
            (0..count).filter(|&i| sources[i] != Source::Used).min_by_key(|&i| costs[i])
        {
            for &number in &victims[next] {
                if sources[number] == Source::InPlace {
                    let slot = free.pop().unwrap_or(schedule.slots);
                    schedule.slots = schedule.slots.max(slot + 1);
                    schedule.actions.push(Action::SetAside { number, slot });
                    sources[number] = Source::InSlot(slot);
                    threats[number].iter().chain([&number]).for_each(|&i| costs[i] -= 1);
                }
            }
            let slot = match std::mem::replace(&mut sources[next], Source::Used) {
                Source::InSlot(slot) => Some(slot),
                _ => None,
            };
            if slot.is_none() {
                threats[next].iter().for_each(|&i| costs[i] -= 1);
            }
            free.extend(slot);
            schedule.actions.push(Action::Write { number: next, slot });
        }
        schedule
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a schedule on boxes that each hold their own number, and returns its slots.
    fn slots(count: usize, destroys: impl Fn(usize, usize) -> bool) -> usize {
        let Schedule { actions, slots } = Schedule::new(count, &destroys);
        let (mut sources, mut room) = (Vec::from_iter((0..count).map(Some)), vec![None; slots]);
        let mut written = Vec::new();
        for action in actions {
            match action {
                Action::SetAside { number, slot } => room[slot] = sources[number],
                Action::Write { number, slot } => {
                    (0..count).filter(|&j| destroys(number, j)).for_each(|j| sources[j] = None);
                    assert_eq!(slot.map_or(sources[number], |slot| room[slot]), Some(number));
                    written.push(number);
                }
            }
        }
        written.sort_unstable();
        assert_eq!(written, Vec::from_iter(0..count));
        slots
    }

    #[test]
    fn every_box_is_written_once_from_its_first_values() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let (count, density) = (rng.usize(1..20), rng.f32() / 2.0);
            let table = Vec::from_iter((0..count * count).map(|_| rng.f32() < density));
            assert!(slots(count, |i, j| table[i * count + j]) <= count);
        }
    }

    #[test]
    fn regular_overlaps_need_few_slots() {
        assert_eq!(slots(100, |i, j| j == i + 3 || j == i + 4), 0);
        assert_eq!(slots(100, |i, j| i > 0 && j / 2 == i), 0);
        assert_eq!(slots(100, |i, j| j == i || j == i + 1), 1);
        assert_eq!(slots(100, |i, j| j == i % 10 * 10 + i / 10), 1);
        assert!(slots(100, |i, j| (98..=99).contains(&(i + j))) <= 2);
    }
}
