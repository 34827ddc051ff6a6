//! Seeded HTTP click traffic: clients that walk given paths, abandon them, or only browse.

mod sessions;
mod wire;

use p4cep_io::capture::Packet;

pub use sessions::{Click, Sessions};
pub use wire::{Connection, Direction, MAX_PAYLOAD_BYTES, client_address};

/// Every client has an address of its own in 10.0.0.0/8 or 2001:db8::/32.
pub const MAX_CLIENTS: u32 = (1 << 24) - 2;

#[derive(Clone, Debug)]
pub struct Settings {
    pub seed: u64,
    /// How many clients browse at once. Each starts a new session when it ends one.
    pub clients: u32,
    pub requests: u64,
    /// Requests per second of recorded time.
    pub rate: f64,
    /// The share of sessions that walk a whole path, from 0 to 1.
    pub complete_share: f64,
    /// The first request's time, in nanoseconds since 1970.
    pub start_time: u64,
    /// Each is a sequence of payloads that completes a pattern.
    pub paths: Vec<Vec<Vec<u8>>>,
    /// Payloads of other requests.
    pub noise: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SettingsError {
    #[error("the number of clients must be from 1 to {MAX_CLIENTS}")]
    Clients,
    #[error("the rate must be a number above 0")]
    Rate,
    #[error("the share of sessions that complete a path must be from 0 to 1")]
    Share,
    #[error("at this rate the requests would run past the year 2262")]
    Duration,
    #[error("a path must have at least one request")]
    EmptyPath,
    #[error("a request must have 1 to {MAX_PAYLOAD_BYTES} bytes")]
    Payload,
    #[error("sessions cannot complete a path, because there is none")]
    NoPath,
    #[error("sessions that complete no path need other requests, or a path long enough to abandon")]
    NoNoise,
}

/// One TCP segment for each request.
pub struct Generator {
    sessions: Sessions,
    connections: Vec<Connection>,
    frame: Vec<u8>,
}

impl Generator {
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        let (clients, seed) = (settings.clients, settings.seed);
        let sessions = Sessions::new(settings)?;
        Ok(Self { sessions, connections: Connection::for_clients(clients, seed), frame: Vec::new() })
    }

    #[expect(clippy::should_implement_trait, reason = "the item borrows from the generator")]
    pub fn next(&mut self) -> Option<Packet<'_>> {
        let click = self.sessions.next()?;
        self.connections[click.client as usize].write_frame(Direction::ToServer, click.payload, &mut self.frame);
        Some(Packet::from_ethernet(click.time, &self.frame))
    }

    /// How many whole paths the requests so far hold.
    pub fn completed(&self) -> u64 {
        self.sessions.completed()
    }
}
