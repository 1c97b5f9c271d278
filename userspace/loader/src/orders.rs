//! What the main thread waits for: signals, and the requests that concern the attachment.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crate::sys::{self, Bell, Signal, Signals};

pub enum Order {
    Stop,
    Reread,
    /// Make way for the process with this id, and then say so.
    Yield(i32, Sender<()>),
    /// The one that was made way for has gone.
    Resume,
}

/// Any thread's way to the main one.
#[derive(Clone)]
pub struct Messenger(Sender<Order>, Bell);

impl Messenger {
    /// Also returns where the orders arrive.
    pub fn new() -> io::Result<(Self, Receiver<Order>)> {
        let (sender, receiver) = mpsc::channel();
        Ok((Self(sender, Bell::new()?), receiver))
    }

    pub fn send(&self, order: Order) {
        let _ = self.0.send(order);
        self.1.ring();
    }
}

pub struct Orders {
    signals: Signals,
    receiver: Receiver<Order>,
    pub messenger: Messenger,
}

impl Orders {
    /// Call this before any thread starts, since it blocks signals.
    pub fn open() -> io::Result<Self> {
        let (messenger, receiver) = Messenger::new()?;
        Ok(Self {
            signals: Signals::block()?,
            receiver,
            messenger,
        })
    }

    /// The next order, if one comes in time.
    pub fn wait(&self, timeout: Duration) -> Option<Order> {
        let bell = &self.messenger.1;
        self.receiver.try_recv().ok().or_else(|| {
            sys::wait_readable(&[self.signals.as_fd(), bell.as_fd()], Some(timeout));
            bell.silence();
            match self.signals.take() {
                Some(Signal::Stop) => Some(Order::Stop),
                Some(Signal::Reread) => Some(Order::Reread),
                None => self.receiver.try_recv().ok(),
            }
        })
    }
}
