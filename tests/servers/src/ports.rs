//! Ports for servers to listen on.

use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// A loopback TCP port that nothing listens on, and that no other test will be given.
///
/// Ports come from below the ephemeral range, so no outgoing connection takes one. A process owns
/// a block of them by binding the block's first number as a UDP port until it exits.
pub fn free_port() -> u16 {
    const PORTS: Range<u16> = 12_000..32_000;
    const BLOCK: u16 = 50;
    static OWNED: Mutex<(Range<u16>, Vec<UdpSocket>)> = Mutex::new((0..0, Vec::new()));

    let (unused, blocks) = &mut *OWNED.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        // Probing by listening would race with another thread's fork, which copies the socket.
        let is_free = |port: &u16| TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).is_err();
        if let Some(port) = unused.find(is_free) {
            return port;
        }
        let own = |first| Some((first, UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?));
        let (first, block) = PORTS.step_by(BLOCK.into()).find_map(own).expect("no free port");
        *unused = first..first + BLOCK;
        blocks.push(block);
    }
}
