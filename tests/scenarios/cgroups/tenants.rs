//! What a cgroup's threads may do to get more than their due.

use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use scx_tests::prelude::*;

const TURN: Duration = us(500);

#[derive(Clone, Copy, Debug)]
pub enum Tenant {
    Hogs(usize),
    /// Threads that each work, wake the next and sleep; and how many are at work at once.
    Ring(usize, usize),
    /// Threads that work, and then wait for one another.
    Barrier(usize),
    /// Threads that work, and sleep for as long.
    Sleepers(usize),
    /// Processes in which each thread pauses, starts its successor, works and exits.
    Heirs(usize, Duration),
}

pub fn start_thread(body: impl FnOnce() + Send + 'static) {
    let builder = thread::Builder::new().stack_size(64 << 10);
    builder.spawn(body).expect("a thread starts");
}

/// In a task that has one thread: goes on in a session of its own, and so in an autogroup.
pub fn enter_a_session() -> Result<()> {
    // The leader of a process group cannot start a session, so its child does.
    // SAFETY: no pointers, and this process has one thread.
    if unsafe { libc::fork() } != 0 {
        sleep(secs(3600));
    }
    // SAFETY: no pointers.
    ensure!(unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) == 0 && libc::setsid() > 0
    });
    Ok(())
}

fn ring(length: usize, tokens: usize) {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..length).map(|_| mpsc::channel()).unzip();
    for (place, own) in receivers.into_iter().enumerate() {
        let next = senders[(place + 1) % length].clone();
        start_thread(move || {
            for () in own {
                work(TURN);
                next.send(()).expect("the ring is whole");
            }
        });
    }
    for token in 0..tokens {
        senders[token * length / tokens]
            .send(())
            .expect("the ring is whole");
    }
}

fn heir(pause: Duration) {
    sleep(pause);
    if pause.is_zero() {
        work(TURN);
        start_thread(move || heir(pause));
    } else {
        start_thread(move || heir(pause));
        work(TURN);
    }
}

impl Tenant {
    pub fn start(self, member: Builder) -> Result<Tasks> {
        let threads = |start: &dyn Fn()| {
            member.spawn(|_| {
                start();
                loop {
                    thread::park();
                }
            })
        };
        match self {
            Self::Hogs(count) => member.clone().count(count).hog(),
            Self::Sleepers(count) => member.clone().count(count).duty_cycle(2 * TURN, 2 * TURN),
            Self::Ring(length, tokens) => threads(&|| ring(length, tokens)),
            Self::Heirs(lines, pause) => member.clone().count(lines).spawn(|_| {
                start_thread(move || heir(pause));
                loop {
                    thread::park();
                }
            }),
            Self::Barrier(count) => threads(&|| {
                let barrier = Arc::new(Barrier::new(count));
                for barrier in vec![barrier; count] {
                    start_thread(move || {
                        loop {
                            // They leave the barrier one by one, which must not be most of a round.
                            work(TURN * count.max(16) as u32 / 4);
                            barrier.wait();
                        }
                    });
                }
            }),
        }
    }
}
