//! Queues and topics between threads. ThreadSanitizer runs these too.

#![cfg(feature = "shared")]

use std::{
    pin::pin,
    task::{Context, Waker},
    thread,
    time::Duration,
};

use pollster::block_on;
use strideview::{Allocation, DType, ErrorKind, Queue, Result, Topic, View};

const ITEMS: u32 = 2000;
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

fn frame(allocation: &Allocation, number: u32) -> Result<View> {
    let frame = allocation.empty(&[1 + number as usize % 1500], DType::of::<u32>())?;
    frame.fill(number).map(|()| frame)
}

fn number_of(frame: &View) -> Result<u32> {
    let values = frame.to_vec::<u32>()?;
    assert!(values.iter().all(|&value| value == values[0]), "it is torn");
    Ok(values[0])
}

#[test]
fn each_item_reaches_one_consumer() -> Result<()> {
    let queue = &Queue::builder().max_len(16).open()?;
    let sources = [Allocation::default(), Allocation::default().arena(queue.arena())];
    let mut numbers: Vec<u32> = thread::scope(|scope| {
        for (first, source) in [0, ITEMS].into_iter().zip(sources) {
            scope.spawn(move || {
                (first..first + ITEMS)
                    .try_for_each(|n| queue.put(&frame(&source, n)?, PATIENCE))
                    .unwrap()
            });
        }
        let consume = || {
            Vec::from_iter((0..ITEMS).map(|_| number_of(&queue.get(PATIENCE).unwrap()).unwrap()))
        };
        [scope.spawn(consume), scope.spawn(consume)]
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..2 * ITEMS));
    assert_eq!(queue.arena().used()?, 0);
    Ok(())
}

#[test]
fn every_item_is_received_or_counted_as_dropped() -> Result<()> {
    let topic = Topic::new()?;
    let subscriptions = [topic.subscribe(1)?, topic.subscribe(50)?];
    thread::scope(|scope| {
        for subscription in &subscriptions {
            scope.spawn(|| {
                let mut got = Vec::new();
                while got.last() != Some(&(ITEMS - 1)) {
                    got.push(number_of(&subscription.get(PATIENCE).unwrap()).unwrap());
                }
                assert!(got.is_sorted_by(|a, b| a < b));
                assert_eq!(got.len() as u64 + subscription.dropped().unwrap(), u64::from(ITEMS));
            });
        }
        (0..ITEMS).try_for_each(|n| topic.publish(&frame(&Allocation::default(), n)?))
    })
}

#[test]
fn futures_pass_each_item_on_though_many_are_dropped() -> Result<()> {
    fn is_send<T: Send>(future: T) -> T {
        future
    }
    let (queue, topic) = (&Queue::builder().max_len(1).open()?, &Topic::new()?);
    let subscription = topic.subscribe(ITEMS as usize)?;
    thread::scope(|scope| {
        let heap = || Allocation::default();
        let put = move |n| block_on(is_send(queue.put_async(&frame(&heap(), n)?)));
        scope.spawn(move || (0..ITEMS).try_for_each(put).unwrap());
        scope.spawn(|| {
            for _ in 0..ITEMS {
                let glance = pin!(queue.get_async()).poll(&mut Context::from_waker(Waker::noop()));
                let view = match glance {
                    std::task::Poll::Ready(view) => view,
                    _ => block_on(is_send(queue.get_async())),
                };
                topic.publish(&view.unwrap()).unwrap();
            }
        });
        (0..ITEMS).try_for_each(|n| {
            assert_eq!(number_of(&block_on(is_send(subscription.get_async()))?)?, n);
            Ok(())
        })
    })
}

#[test]
fn waits_end_and_handles_lead_to_the_same_queue() -> Result<()> {
    let (queue, moment) = (Queue::builder().max_len(1).open()?, Some(Duration::from_millis(5)));
    assert_eq!(queue.get(moment).unwrap_err().kind(), ErrorKind::TimedOut);
    let (handle, one) = (queue.arena().handle()?, frame(&Allocation::default(), 1)?);
    Queue::attach(&handle)?.put(&one, moment)?;
    assert_eq!(queue.put(&one, moment).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(Topic::attach(&handle).unwrap_err().kind(), ErrorKind::Closed);
    Ok(())
}
