//! What NRI's library in Debian does not send: a later release's messages, and broken ones.

use crate::rig::agent::get;
use crate::rig::nri::{GPU, POLICY};
use crate::rig::wait::HANG_LIMIT;
use crate::rig::{Node, eventually, until};
use prost::encoding::encode_varint;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

/// A response with a status of success, and no payload.
const EMPTY: &[u8] = b"\x0a\0";
/// The field `more` of a request, and a response that repeats it.
const MORE: &[u8] = b"\x18\x01";
const GO_ON: &[u8] = b"\x0a\0\x12\x02\x10\x01";

/// Encodes fields of text, or of messages.
fn fields(fields: &[(u64, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (tag, value) in fields {
        encode_varint(tag << 3 | 2, &mut bytes);
        encode_varint(value.len() as u64, &mut bytes);
        bytes.extend(*value);
    }
    bytes
}

fn numbers(numbers: [u32; 2]) -> Vec<u8> {
    numbers.map(u32::to_be_bytes).concat()
}

fn frame(channel: u32, bytes: &[u8]) -> Vec<u8> {
    [&numbers([channel, bytes.len() as u32]), bytes].concat()
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&numbers([body.len() as u32, 1])[..], &[kind, 0], body].concat()
}

struct Peer(UnixStream);

impl Peer {
    fn accept(listener: &UnixListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let (stream, _) = eventually(|| listener.accept().ok());
        stream.set_read_timeout(Some(HANG_LIMIT)).unwrap();
        let mut peer = Self(stream);
        assert!(String::from_utf8_lossy(&peer.receive()).contains("RegisterPlugin"));
        peer
    }

    /// Returns the body of a message that fits one frame.
    fn receive(&mut self) -> Vec<u8> {
        let mut header = [0; 8];
        self.0.read_exact(&mut header).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(header[4..].try_into().unwrap()) as usize];
        self.0.read_exact(&mut frame).unwrap();
        frame.split_off(10)
    }

    fn call(&mut self, method: &str, payload: &[u8]) -> Vec<u8> {
        let request = fields(&[(2, method.as_bytes()), (3, payload)]);
        self.0.write_all(&frame(1, &message(1, &request))).unwrap();
        self.receive()
    }
}

fn node() -> (Node, UnixListener) {
    let node = Node::new();
    node.apply(POLICY);
    let listener = UnixListener::bind(node.file("nri.sock")).unwrap();
    (node, listener)
}

#[test]
#[ignore = "needs root"]
fn a_later_runtimes_split_listing_cdi_devices_and_methods_are_understood() {
    let (node, listener) = node();
    let agent = node.plugin();
    let mut peer = Peer::accept(&listener);
    let pod = fields(&[(1, b"sandbox"), (2, b"job"), (3, b"uid"), (4, b"batch")]);
    let container = |id: &[u8], sign| fields(&[(1, id), (2, b"sandbox"), (3, id), sign]);
    let early = container(b"early", (8, GPU.as_bytes()));
    let device = fields(&[(1, b"nvidia.com/gpu=0")]);
    let late = container(b"late", (20, &device));

    let first = [&fields(&[(1, &pod), (2, b"\xff")]), MORE].concat();
    assert_eq!(peer.call("Synchronize", &first), GO_ON);
    // This part is over ttrpc's own limit, as containerd 1.7's can be.
    let large = container(b"large", (7, &vec![b'a'; 5 << 20]));
    assert_eq!(
        peer.call("Synchronize", &fields(&[(2, &large), (2, &early)])),
        EMPTY
    );
    agent.says("warning: GPU container early of pod batch/job is ungoverned");

    let answer = peer.call("CreateContainer", &fields(&[(1, &pod), (2, &late)]));
    assert!(String::from_utf8_lossy(&answer).contains("LD_AUDIT"));
    assert_eq!(
        peer.call("RemoveContainer", &fields(&[(1, &pod), (2, &early)])),
        EMPTY
    );
    agent.says("no longer: GPU container early");
    until(|| node.nri()["governed"] == 1);
}

#[test]
#[ignore = "needs root"]
fn a_broken_request_gets_an_empty_answer_and_broken_framing_a_new_connection() {
    let (node, listener) = node();
    let agent = node.plugin();
    let mut peer = Peer::accept(&listener);
    assert_eq!(get(&node.ns, "/readyz").unwrap().0, 503);
    assert_eq!(peer.call("Synchronize", b""), EMPTY);
    assert_eq!(peer.call("CreateContainer", b"\x12\x7f"), EMPTY);
    agent.says("passed over NRI's CreateContainer");
    assert_eq!(peer.call("CreateContainer", b""), EMPTY);
    assert_eq!(peer.call("SomethingNew", b"\xff"), EMPTY);

    let too_long = (16 << 20) + 1;
    let huge_message = [&numbers([too_long, 1])[..], &[1, 0]].concat();
    let refusal = fields(&[(1, b"\x08\x02\x12\x02no")]);
    for (bytes, words) in [
        (
            numbers([1, too_long]),
            "a frame of 16777217 bytes is over the limit of 16 MiB",
        ),
        (
            frame(1, &huge_message),
            "a message of 16777217 bytes is over the limit",
        ),
        (b"HTTP/1.1".into(), "this is not an NRI socket"),
        (
            frame(2, &message(2, &refusal)),
            "the runtime refused the plugin: no",
        ),
    ] {
        peer.0.write_all(&bytes).unwrap();
        agent.says(words);
        peer = Peer::accept(&listener);
    }
    assert_eq!(peer.call("Synchronize", b""), EMPTY);
    until(|| node.nri()["runtime"].is_string());
}

#[test]
fn a_path_that_no_socket_can_have_is_refused() {
    let node = Node::new();
    let path = node.file(&"a".repeat(108));
    let ran = node.run(&format!("agent --nri {}", path.display()), "");
    ran.exits(2).says("at most 107 bytes");
}
