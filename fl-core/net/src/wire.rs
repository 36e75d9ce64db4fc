//! Messages of any size over a gRPC stream of small frames.

use std::marker::PhantomData;
use std::time::Duration;

use fl_core::runtime::{decode, encode};
use prost::bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use crate::grpc::{CHUNK, Frame, cause_of};

/// Why a connection is of no more use.
pub type Broken = String;

/// Takes messages for one peer, and never blocks.
pub struct Outbox<H>(mpsc::UnboundedSender<(H, Bytes)>);

impl<H> Clone for Outbox<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H> Outbox<H> {
    pub fn send(&self, head: H) {
        self.send_with(head, Bytes::new());
    }

    /// A closed connection is noticed by whoever reads from it.
    pub fn send_with(&self, head: H, body: impl Into<Bytes>) {
        let _ = self.0.send((head, body.into()));
    }
}

/// Cuts an [`Outbox`]'s messages into frames, no faster than the peer takes them.
pub struct Writer<H> {
    messages: mpsc::UnboundedReceiver<(H, Bytes)>,
    frames: mpsc::Sender<Frame>,
}

pub fn outbox<H>() -> (Outbox<H>, Writer<H>, ReceiverStream<Frame>) {
    let (outbox, messages) = mpsc::unbounded_channel();
    let (frames, stream) = mpsc::channel(4);
    (Outbox(outbox), Writer { messages, frames }, stream.into())
}

impl<H: Serialize> Writer<H> {
    /// Runs until the peer has gone, or has taken nothing for `patience`.
    pub async fn run(mut self, patience: Duration) -> Broken {
        while let Some((head, mut body)) = self.messages.recv().await {
            let mut frame = match encode(&head) {
                Ok(head) => Frame {
                    head: head.into(),
                    length: body.len() as u64,
                    ..Frame::default()
                },
                Err(cause) => return cause.to_string(),
            };
            while !frame.head.is_empty() || !body.is_empty() {
                frame.chunk = body.split_to(body.len().min(CHUNK));
                match timeout(patience, self.frames.send(std::mem::take(&mut frame))).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => return CLOSED.into(),
                    Err(_) => return format!("it has read nothing for {patience:?}"),
                }
            }
        }
        CLOSED.into()
    }
}

const CLOSED: &str = "the connection was closed";

/// One peer's messages. After each [`head`](Self::head), take its body or skip it.
pub struct Inbox<H> {
    frames: tonic::Streaming<Frame>,
    /// The silence after which the peer counts as gone.
    pub timeout: Duration,
    /// The length of the current body, and its first chunk.
    body: (u64, Bytes),
    heads: PhantomData<fn() -> H>,
}

impl<H: DeserializeOwned> Inbox<H> {
    pub fn new(frames: tonic::Streaming<Frame>, timeout: Duration) -> Self {
        Self {
            frames,
            timeout,
            body: Default::default(),
            heads: PhantomData,
        }
    }

    async fn frame(&mut self) -> Result<Frame, Broken> {
        match timeout(self.timeout, self.frames.message()).await {
            Ok(Ok(frame)) => frame.ok_or_else(|| CLOSED.into()),
            Ok(Err(status)) => Err(format!("the connection broke: {}", cause_of(&status))),
            Err(_) => Err(format!("it has been silent for {:?}", self.timeout)),
        }
    }

    /// The next head, and the length of its body. An unread body before it is skipped.
    pub async fn head(&mut self) -> Result<(H, u64), Broken> {
        self.chunks(|_| {}).await?;
        let frame = self.frame().await?;
        self.body = (frame.length, frame.chunk);
        let head = decode(&frame.head).map_err(|cause| cause.to_string())?;
        Ok((head, frame.length))
    }

    /// The current body. One of over `limit` bytes is refused before anything is allocated.
    pub async fn body(&mut self, limit: u64) -> Result<Vec<u8>, Broken> {
        if self.body.0 > limit {
            return Err(crate::protocol::too_large(self.body.0, limit));
        }
        let mut body = Vec::with_capacity(self.body.0 as usize);
        self.chunks(|chunk| body.extend_from_slice(chunk)).await?;
        Ok(body)
    }

    async fn chunks(&mut self, mut take: impl FnMut(&[u8])) -> Result<(), Broken> {
        let (mut left, mut chunk) = std::mem::take(&mut self.body);
        loop {
            let rest = left.checked_sub(chunk.len() as u64);
            left = rest.ok_or("a message is longer than it said")?;
            take(&chunk);
            if left == 0 {
                return Ok(());
            }
            let frame = self.frame().await?;
            if !frame.head.is_empty() || frame.chunk.is_empty() {
                return Err("a message is shorter than it said".into());
            }
            chunk = frame.chunk;
        }
    }
}
