//! Making one message of each write.

use std::io::{self, IoSlice, Write};

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};
use tungstenite::{Error as Fault, Message};

use super::carrier::Outlet;
use crate::drive::{MESSAGE, gather};

/// It has no state, so each thread that writes can have one.
#[derive(Clone)]
pub(super) struct Encoder {
    pub(super) outlet: Outlet,
    pub(super) role: Role,
}

impl Encoder {
    /// Sends all of `message` or none. A context's buffer never shrinks, so none is kept.
    pub(super) fn send(&mut self, message: Message) -> io::Result<()> {
        let config = WebSocketConfig::default().read_buffer_size(0).write_buffer_size(0);
        match WebSocketContext::new(self.role, Some(config)).write(&mut self.outlet, message) {
            Err(Fault::Io(error)) => Err(error),
            sent => sent.map_err(io::Error::other),
        }
    }

    /// A server does not mask its data, so that can go to the socket with no copy.
    fn send_in_place(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (mut head, mut count) = (Vec::new(), 0);
        let mut frame = vec![IoSlice::new(&[])];
        for slice in slices {
            let part = &slice[..slice.len().min(MESSAGE - count)];
            frame.push(IoSlice::new(part));
            count += part.len();
        }
        let header = FrameHeader { opcode: OpCode::Data(Data::Binary), ..FrameHeader::default() };
        header.format(count as u64, &mut head).map_err(io::Error::other)?;
        frame[0] = IoSlice::new(&head);
        self.outlet.0.send(&mut frame).map(|()| count)
    }
}

impl Write for Encoder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.role == Role::Server {
            return self.send_in_place(slices);
        }
        let data = gather(slices, MESSAGE);
        self.send(Message::Binary(data.clone())).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outlet.flush()
    }
}
