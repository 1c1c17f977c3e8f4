//! The job server's socket protocol, in both directions.

#[path = "../../../src/launcher/graph.rs"]
mod graph;
#[path = "../../../src/launcher/protocol.rs"]
mod protocol;
#[path = "../../../src/launcher/spec.rs"]
mod spec;

use protocol::{Request, Response};

pub fn messages(bytes: &[u8]) {
    let mut requests = bytes;
    while let Ok(Some((request, _))) = protocol::receive::<Request>(&mut requests) {
        if let Request::Load { job, .. } = &request
            && let Ok(order) = job.check()
        {
            assert_eq!(order.len(), job.kernels.len());
            pass_on(&request);
        }
    }
    let mut responses = bytes;
    while let Ok(Some((response, _))) = protocol::receive::<Response>(&mut responses) {
        pass_on(&response);
    }
}

/// A message that passed its checks must be read again once it is sent.
fn pass_on<T: serde::Serialize + serde::de::DeserializeOwned>(message: &T) {
    let mut line = Vec::new();
    protocol::send(&mut line, message, 7).unwrap();
    let (_, payload) = protocol::receive::<T>(&mut &line[..]).unwrap().unwrap();
    assert_eq!(payload, 7);
}
