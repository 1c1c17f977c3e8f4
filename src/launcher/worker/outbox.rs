//! A connection's responses, from whichever thread has one to the thread that writes them.
//!
//! Sending never blocks, so a slow client cannot hold up the engine. Each request is *unanswered*
//! until its one final response is written, and the session bounds how many may be.

use super::cuda::Stream;
use super::memory::Allocation;
use super::transfer;
use crate::launcher::protocol::{self, Response};
use anyhow::Result;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

struct Message {
    response: Response,
    /// The buffers that make up its payload.
    outputs: Vec<Arc<Allocation>>,
}

#[derive(Clone)]
pub struct Outbox(Sender<Message>);

pub struct Writer(Receiver<Message>);

pub fn channel() -> (Outbox, Writer) {
    let (sender, receiver) = mpsc::channel();
    (Outbox(sender), Writer(receiver))
}

impl Outbox {
    pub fn send(&self, response: Response) {
        self.send_with_outputs(response, Vec::new());
    }

    /// The response is dropped if the connection has ended.
    pub fn send_with_outputs(&self, response: Response, outputs: Vec<Arc<Allocation>>) {
        _ = self.0.send(Message { response, outputs });
    }
}

impl Writer {
    /// Writes responses until one is `Closed`, counting `unanswered` down.
    pub fn write_all(
        self,
        socket: &UnixStream,
        stream: &Stream,
        unanswered: &AtomicUsize,
    ) -> Result<()> {
        for message in self.0 {
            let Message { response, outputs } = message.unless_outputs_are_lost(stream);
            let payload = outputs.iter().map(|output| output.bytes).sum();
            protocol::send(socket, &response, payload)?;
            for output in outputs {
                transfer::download(stream, socket, &output)?;
            }
            match response {
                Response::Closed { .. } => break,
                Response::Ready { .. } | Response::Queued { .. } => {}
                Response::Loaded { .. }
                | Response::Done { .. }
                | Response::Unloaded { .. }
                | Response::Failed { .. } => {
                    unanswered.fetch_sub(1, Ordering::Relaxed);
                }
            }
        }
        Ok(())
    }
}

impl Message {
    /// After a fault the outputs cannot be read. That must be said before their length is promised.
    fn unless_outputs_are_lost(self, stream: &Stream) -> Self {
        if let Response::Done { id, .. } = self.response
            && !self.outputs.is_empty()
            && let Err(error) = stream.synchronize()
        {
            let message = format!("{error:#}");
            return Self {
                response: Response::Failed { id, message },
                outputs: Vec::new(),
            };
        }
        self
    }
}
