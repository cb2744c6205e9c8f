//! Ports for servers that cannot pick their own, or must come back on the same one.

use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};

use tokio::net::TcpSocket;

use crate::wait_for;

/// A port of 127.0.0.1 that no other test, in any process, is given while this value lives.
pub struct Port {
    pub number: u16,
    /// The lock: the UDP port of that number, on a loopback address that no server uses.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        wait_for("a free port", || {
            // Below the range from which the kernel hands out ports.
            let number = rand::random_range(10_000..30_000);
            let claim = UdpSocket::bind((Ipv4Addr::new(127, 0, 0, 2), number)).ok()?;
            // Bound but not listening, so a copy in a child that is just being forked is in
            // nobody's way.
            let trial = TcpSocket::new_v4().unwrap();
            trial.set_reuseaddr(true).unwrap();
            trial.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
            Some(Self { number, _claim: claim })
        })
    }
}

/// `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}
