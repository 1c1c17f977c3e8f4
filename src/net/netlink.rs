//! A blocking rtnetlink socket.
//!
//! rtnetlink's own connection drops a reply that it cannot decode, which would read as "absent", and hides extended
//! acks. So only its message builders are used.

use anyhow::{Context, Result, anyhow, bail};
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NetlinkMessage, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use std::{fmt, io};

const DUMP_ATTEMPTS: usize = 50;
const NLMSGERR_ATTR_MSG: u16 = 1;

#[derive(Debug)]
pub struct KernelError {
    pub errno: i32,
    /// The extended ack.
    text: Option<String>,
}

impl fmt::Display for KernelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errno = io::Error::from_raw_os_error(self.errno);
        match (self.errno, &self.text) {
            (libc::EPERM, _) => write!(f, "{errno}; run as root, or with CAP_NET_ADMIN"),
            (_, Some(text)) => write!(f, "the kernel says \"{text}\": {errno}"),
            (_, None) => errno.fmt(f),
        }
    }
}

impl std::error::Error for KernelError {}

pub fn errno(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<KernelError>().map(|error| error.errno)
}

pub struct Netlink {
    socket: Socket,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Netlink {
    /// Opens in the calling thread's network namespace.
    pub fn open() -> Result<Self> {
        let open = || -> io::Result<Socket> {
            let mut socket = Socket::new(NETLINK_ROUTE)?;
            socket.bind_auto()?;
            socket.set_ext_ack(true)?;
            socket.set_cap_ack(true)?;
            Ok(socket)
        };
        Ok(Self {
            socket: open().context("open a netlink socket")?,
            sequence: 0,
            buffer: Vec::with_capacity(1 << 16),
        })
    }

    pub fn request(&mut self, message: RouteNetlinkMessage, flags: u16) -> Result<()> {
        self.exchange(message, flags | NLM_F_ACK).map(drop)
    }

    /// The payload of every reply. A dump that a change interrupted is repeated.
    pub fn dump(&mut self, message: RouteNetlinkMessage) -> Result<Vec<Vec<u8>>> {
        for _ in 0..DUMP_ATTEMPTS {
            if let Some(payloads) = self.exchange(message.clone(), NLM_F_DUMP)? {
                return Ok(payloads);
            }
        }
        bail!("the kernel's list changed during each of {DUMP_ATTEMPTS} reads; try again")
    }

    /// `None` if interrupted.
    fn exchange(
        &mut self,
        message: RouteNetlinkMessage,
        flags: u16,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        self.sequence += 1;
        let mut message = NetlinkMessage::from(message);
        message.header.flags = flags | NLM_F_REQUEST;
        message.header.sequence_number = self.sequence;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.socket.send(&bytes, 0).context("send to the kernel")?;

        let mut payloads = Vec::new();
        let mut interrupted = false;
        loop {
            self.buffer.clear();
            let length = self
                .socket
                .recv(&mut self.buffer, libc::MSG_TRUNC)
                .context("receive from the kernel")?;
            let mut rest = self
                .buffer
                .get(..length)
                .context("a netlink reply is larger than the buffer")?;
            while !rest.is_empty() {
                let reply = NetlinkBuffer::new_checked(rest)
                    .map_err(|error| anyhow!("bad netlink reply: {error}"))?;
                rest = rest
                    .get((reply.length() as usize).next_multiple_of(4)..)
                    .unwrap_or_default();
                if reply.sequence_number() != self.sequence {
                    continue;
                }
                interrupted |= reply.flags() & NLM_F_DUMP_INTR != 0;
                if matches!(reply.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    outcome(&reply)?;
                    return Ok((!interrupted).then_some(payloads));
                }
                payloads.push(reply.payload().to_vec());
            }
        }
    }
}

fn outcome(reply: &NetlinkBuffer<&[u8]>) -> Result<(), KernelError> {
    let code = u32_at(reply.payload(), 0).unwrap_or(0) as i32;
    if code >= 0 {
        return Ok(());
    }
    // An error repeats the request's 16-byte header after the code.
    let start = if reply.message_type() == NLMSG_ERROR {
        20
    } else {
        4
    };
    let extras = reply
        .payload()
        .get(start..)
        .filter(|_| reply.flags() & NLM_F_ACK_TLVS != 0);
    Err(KernelError {
        errno: -code,
        text: extras
            .and_then(|extras| attribute(extras, NLMSGERR_ATTR_MSG))
            .map(text),
    })
}

/// Finds one attribute without decoding its neighbours.
pub fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(bytes)
        .map_while(Result::ok)
        .find(|attribute| attribute.kind() == kind)?;
    let length = usize::from(found.length());
    found.into_inner().get(4..length)
}

pub fn u32_at(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

pub fn u64_of(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.first_chunk()?))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_end_matches('\0')
        .to_owned()
}
