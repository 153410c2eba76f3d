//! Runs each scenario under thousands of seeded schedules.

use shuttle::{Config, Runner, scheduler::RandomScheduler};
use strideview_model::{names, scenarios, streams, waking};

fn check(executions: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.stack_size = 1 << 18;
    Runner::new(RandomScheduler::new_from_seed(1, executions), config).run(scenario);
}

#[test]
fn threads_exclude_each_other() {
    check(5000, || scenarios::leases(&[0, 0, 0], false));
}

#[test]
fn processes_exclude_each_other() {
    check(3000, || scenarios::leases(&[0, 0, 1, 2], false));
}

#[test]
fn a_process_that_dies_at_any_step_blocks_nobody() {
    check(3000, || scenarios::leases(&[0, 1, 2], true));
}

#[test]
fn unmapping_waits_for_copies_through_the_window() {
    check(5000, scenarios::unmapping);
}

#[test]
fn the_pool_returns_only_when_its_helpers_have() {
    check(2000, scenarios::pool);
}

#[test]
fn a_name_is_one_segment_whoever_leaves_or_dies() {
    [false, true].into_iter().for_each(|one_dies| check(5000, move || names::rivals(one_dies)));
}

#[test]
fn a_queue_delivers_each_item_once_whoever_dies() {
    [None, Some(1), Some(3)]
        .into_iter()
        .for_each(|doomed| check(1000, move || streams::stream(false, doomed)));
}

#[test]
fn a_topic_never_shows_a_reused_block_whoever_dies() {
    [None, Some(1), Some(3)]
        .into_iter()
        .for_each(|doomed| check(1000, move || streams::stream(true, doomed)));
}

#[test]
fn no_waiter_misses_its_wake() {
    [1, 2, 128]
        .into_iter()
        .for_each(|capacity| check(2000, move || waking::waiters(capacity, false)));
}

#[test]
fn an_item_is_found_though_its_producer_dies_before_waking_anyone() {
    check(1000, || waking::waiters(2, true));
}
