//! Threads that wait for one another without telling the kernel for whom.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use scx_tests::prelude::*;

use super::{Row, row};

/// The rounds of threads that each work, and then yield until all have.
fn yielding_rounds(threads: usize, turn: Duration) -> Result<Samples> {
    let team = task().spawn(|probe| {
        let arrivals = &AtomicUsize::new(0);
        let member = |first: bool| {
            for round in 1.. {
                let start = now();
                work(turn);
                arrivals.fetch_add(1, SeqCst);
                while arrivals.load(SeqCst) < round * threads {
                    thread::yield_now();
                }
                if first {
                    probe.record(start, now());
                }
            }
        };
        thread::scope(|scope| (0..threads).for_each(|i| drop(scope.spawn(move || member(i == 0)))));
        Ok(())
    })?;
    sleep(ms(100));
    Ok(measure(ms(400), &[&team])?.samples(&team))
}

/// The times of queries whose last tenth is under a spinlock that backs off by sleeping.
fn queries(pairs: usize, query: Duration) -> Result<Samples> {
    let database = task().spawn(|probe| {
        let (lock, log) = (&Mutex::new(()), &Mutex::new(probe));
        let server = |mut socket: UnixStream| -> Result<()> {
            loop {
                socket.read_exact(&mut [0])?;
                work(query * 9 / 10);
                let mut patience = now() + query / 5;
                let held = loop {
                    match lock.try_lock() {
                        Ok(held) => break held,
                        Err(_) if now() < patience => {}
                        Err(_) => {
                            sleep(ms(1));
                            patience = now() + query / 5;
                        }
                    }
                };
                spin_until(now() + query / 10);
                drop(held);
                socket.write_all(&[0])?;
            }
        };
        let client = |mut socket: UnixStream| -> Result<()> {
            loop {
                let start = now();
                socket.write_all(&[0])?;
                socket.read_exact(&mut [0])?;
                let end = now();
                log.lock().expect("no client panics").record(start, end);
            }
        };
        thread::scope(|scope| {
            for _ in 0..pairs {
                let (near, far) = UnixStream::pair()?;
                scope.spawn(move || server(near));
                scope.spawn(move || client(far));
            }
            Ok(())
        })
    })?;
    sleep(secs(1));
    Ok(measure(secs(1), &[&database])?.samples(&database))
}

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (threads, turn) in [(5, us(200)), (8, ms(1))] {
        let label = format!("{threads} threads that yield after {turn:?}: a round, us");
        rows.push(row(
            label,
            |kernel| 1.5 * kernel,
            move |_| Ok(yielding_rounds(threads, turn)?.mean_us()),
        ));
    }
    let p99_ms = |pairs, query| move |_: &Guest| Ok(queries(pairs, query)?.p99_us() / 1e3);
    let label = |what| format!("{what}: p99, ms");
    rows.push(row(
        label("12 pairs with queries of 300 us"),
        |kernel| 2.0 * kernel,
        p99_ms(12, us(300)),
    ));
    rows.push(row(
        label("6 pairs with queries of 1 ms"),
        |kernel| 2.0 * kernel,
        p99_ms(6, ms(1)),
    ));
    rows
}
