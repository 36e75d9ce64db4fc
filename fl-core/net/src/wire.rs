//! Messages of any size over a gRPC stream of small frames.
//!
//! Each end acknowledges the bytes that it has read. What does not fit the window stays in the
//! sender's queue, from which it can still be withdrawn, and heartbeats go past it.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fl_core::runtime::{decode, encode};
use prost::bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::grpc::{CHUNK, Frame, Link, WINDOW, cause_of};
use crate::lock;

/// Why a connection is of no more use.
pub type LinkError = String;

pub const CLOSED: &str = "the connection was closed";

struct Message<H> {
    head: H,
    /// What has not been sent of it.
    body: Bytes,
    begun: bool,
}

/// The bytes of the frames that have gone one way, and how many of them were acknowledged.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub total: u64,
    pub acknowledged: u64,
}

impl Flow {
    fn unacknowledged(self) -> u64 {
        self.total - self.acknowledged
    }
}

struct Queue<H> {
    messages: VecDeque<Message<H>>,
    sent: Flow,
    received: Flow,
    heartbeat_is_due: bool,
    closed: bool,
    waker: Option<Waker>,
}

impl<H: Serialize> Queue<H> {
    /// The next frame, if there is any reason to send one.
    fn frame(&mut self) -> fl_core::Result<Option<Frame>> {
        let mut frame = Frame::default();
        let has_room = self.sent.unacknowledged() < WINDOW;
        if let Some(message) = self.messages.front_mut().filter(|_| has_room) {
            if !std::mem::replace(&mut message.begun, true) {
                frame.head = encode(&message.head)?.into();
                frame.length = message.body.len() as u64;
            }
            frame.chunk = message.body.split_to(message.body.len().min(CHUNK));
            self.messages.pop_front_if(|it| it.body.is_empty());
        } else if !self.heartbeat_is_due && self.received.unacknowledged() < WINDOW / 8 {
            return Ok(None);
        }
        self.heartbeat_is_due = false;
        self.received.acknowledged = self.received.total;
        frame.acknowledged = self.received.total;
        self.sent.total += frame.size();
        Ok(Some(frame))
    }
}

/// Takes messages for one peer, and never blocks.
pub struct Outbox<H>(Arc<Mutex<Queue<H>>>);

impl<H> Clone for Outbox<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H> Default for Outbox<H> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Queue {
            messages: VecDeque::new(),
            sent: Flow::default(),
            received: Flow::default(),
            heartbeat_is_due: false,
            closed: false,
            waker: None,
        })))
    }
}

impl<H> Outbox<H> {
    fn change(&self, change: impl FnOnce(&mut Queue<H>)) {
        let mut queue = lock(&self.0);
        change(&mut queue);
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
    }

    /// The stream that empties it. A connection has one.
    pub fn frames(&self) -> Frames<H> {
        Frames(self.clone())
    }

    pub fn send(&self, head: H) {
        self.send_with(head, Bytes::new());
    }

    /// A closed connection is noticed by whoever reads from it.
    pub fn send_with(&self, head: H, body: impl Into<Bytes>) {
        let (body, begun) = (body.into(), false);
        self.change(|queue| {
            let message = (!queue.closed).then_some(Message { head, body, begun });
            queue.messages.extend(message);
        });
    }

    /// Has a frame sent, even if the window is full.
    pub fn heartbeat(&self) {
        self.change(|queue| queue.heartbeat_is_due = true);
    }

    /// Whether such a message is waiting to be sent.
    pub fn holds(&self, is_such: impl Fn(&H) -> bool) -> bool {
        lock(&self.0).messages.iter().any(|it| is_such(&it.head))
    }

    /// Takes back the waiting messages that `chosen` picks, which sees the newest first. Of one
    /// that has begun, the peer gets a head and no body.
    pub fn withdraw(&self, mut chosen: impl FnMut(&H) -> bool) {
        let messages = &mut lock(&self.0).messages;
        messages.make_contiguous().reverse();
        messages.retain(|message| !chosen(&message.head));
        messages.make_contiguous().reverse();
    }

    /// How much has been sent, and how much of that the peer has read.
    pub fn sent(&self) -> Flow {
        lock(&self.0).sent
    }

    fn close(&self) {
        self.change(|queue| (queue.closed, queue.messages) = (true, VecDeque::new()));
    }
}

/// An [`Outbox`]'s messages as frames, which are cut no sooner than the connection takes them.
pub struct Frames<H>(Outbox<H>);

impl<H: Serialize> tokio_stream::Stream for Frames<H> {
    type Item = Frame;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        let mut queue = lock(&self.0.0);
        if queue.closed {
            return Poll::Ready(None);
        }
        match queue.frame() {
            Ok(Some(frame)) => Poll::Ready(Some(frame)),
            Ok(None) => {
                queue.waker = Some(context.waker().clone());
                Poll::Pending
            }
            Err(cause) => {
                tracing::warn!("cannot send a message: {cause}");
                Poll::Ready(None)
            }
        }
    }
}

/// One peer's messages. After each [`head`](Self::head), take its body or skip it. Dropping it
/// hangs up.
pub struct Inbox<In, Out> {
    frames: tonic::Streaming<Frame>,
    link: Arc<Link>,
    /// The other direction, which carries the acknowledgements.
    outbox: Outbox<Out>,
    /// The silence after which the peer counts as gone.
    pub timeout: Duration,
    /// The length of the current body, and its first chunk.
    body: (u64, Bytes),
    /// The first frame of the next message, if it came in place of the rest of a body.
    next: Option<Frame>,
    heads: PhantomData<fn() -> In>,
}

impl<In, Out> Drop for Inbox<In, Out> {
    fn drop(&mut self) {
        self.outbox.close();
        self.link.close();
    }
}

impl<In: DeserializeOwned, Out> Inbox<In, Out> {
    pub fn new(
        frames: tonic::Streaming<Frame>,
        link: Arc<Link>,
        outbox: Outbox<Out>,
        timeout: Duration,
    ) -> Self {
        Self {
            frames,
            link,
            outbox,
            timeout,
            body: Default::default(),
            next: None,
            heads: PhantomData,
        }
    }

    /// The next frame that is no heartbeat. It may take any time while bytes keep coming.
    async fn frame(&mut self) -> Result<Frame, LinkError> {
        let started = Instant::now();
        loop {
            let silence = self.link.heard().max(started).elapsed();
            let Some(left) = self.timeout.checked_sub(silence) else {
                return Err(format!("it has been silent for {:?}", self.timeout));
            };
            let frame = match tokio::time::timeout(left, self.frames.message()).await {
                Ok(Ok(frame)) => frame.ok_or(CLOSED)?,
                Ok(Err(it)) => return Err(format!("the connection broke: {}", cause_of(&it))),
                Err(_) => continue,
            };
            self.link.hear();
            self.outbox.change(|Queue { sent, received, .. }| {
                received.total += frame.size();
                sent.acknowledged = frame.acknowledged.clamp(sent.acknowledged, sent.total);
            });
            if !frame.head.is_empty() || !frame.chunk.is_empty() {
                return Ok(frame);
            }
        }
    }

    /// The next head, and the length of its body. An unread body before it is skipped.
    pub async fn head(&mut self) -> Result<(In, u64), LinkError> {
        self.chunks(|_| {}).await?;
        let frame = match self.next.take() {
            Some(frame) => frame,
            None => self.frame().await?,
        };
        self.body = (frame.length, frame.chunk);
        let head = decode(&frame.head).map_err(|cause| cause.to_string())?;
        Ok((head, frame.length))
    }

    /// The current body, unless it is withdrawn. One of over `limit` bytes is refused before
    /// anything is allocated.
    pub async fn body(&mut self, limit: u64) -> Result<Option<Vec<u8>>, LinkError> {
        if self.body.0 > limit {
            return Err(crate::protocol::too_large(self.body.0, limit));
        }
        let mut body = Vec::with_capacity(self.body.0 as usize);
        let is_whole = self.chunks(|chunk| body.extend_from_slice(chunk)).await?;
        Ok(is_whole.then_some(body))
    }

    /// Whether the whole body came.
    async fn chunks(&mut self, mut take: impl FnMut(&[u8])) -> Result<bool, LinkError> {
        let (mut left, mut chunk) = std::mem::take(&mut self.body);
        loop {
            let rest = left.checked_sub(chunk.len() as u64);
            left = rest.ok_or("a message is longer than it said")?;
            take(&chunk);
            if left == 0 {
                return Ok(true);
            }
            let frame = self.frame().await?;
            if !frame.head.is_empty() {
                self.next = Some(frame);
                return Ok(false);
            }
            chunk = frame.chunk;
        }
    }
}

#[cfg(test)]
impl<H: Serialize> Outbox<H> {
    /// The frames that can go now.
    pub fn drain(&self) -> Vec<Frame> {
        std::iter::from_fn(|| lock(&self.0).frame().unwrap()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_window_holds_messages_back_but_not_heartbeats() {
        let outbox = Outbox::default();
        outbox.send_with(1u8, vec![0; 2 * WINDOW as usize]);
        outbox.send(2);
        assert_eq!(outbox.drain().len(), WINDOW as usize / CHUNK);
        (0..3).for_each(|_| outbox.heartbeat());
        let frames = outbox.drain();
        assert!(frames.len() == 1 && frames[0].head.is_empty() && frames[0].chunk.is_empty());

        outbox.withdraw(|head| *head == 1);
        outbox.change(|queue| queue.sent.acknowledged = queue.sent.total);
        let frames = outbox.drain();
        assert!(frames.len() == 1 && frames[0].head[..] == [2]);
    }
}
