//! Decides which client asks for what, and when.

use fastrand::Rng;
use p4cep_io::source::NANOS_PER_SECOND;

use super::{MAX_CLIENTS, MAX_PAYLOAD_BYTES, Settings, SettingsError};

/// The most noise requests in a session.
const LONGEST_BROWSE: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Click<'a> {
    pub time: u64,
    /// Below the number of clients.
    pub client: u32,
    pub payload: &'a [u8],
}

/// The steps of a path from `step` up to `steps`, then some noise.
#[derive(Clone, Copy, Default)]
struct Session {
    path: u32,
    step: u32,
    steps: u32,
    noise: u32,
}

pub struct Sessions {
    settings: Settings,
    random: Rng,
    sessions: Vec<Session>,
    /// The paths of more than one step.
    abandonable: Vec<u32>,
    requests: u64,
    completed: u64,
}

impl Sessions {
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        let Settings { clients, rate, complete_share, ref paths, ref noise, .. } = settings;
        let abandonable: Vec<u32> = (0..).zip(paths).filter(|(_, steps)| steps.len() > 1).map(|(at, _)| at).collect();
        let require = |holds: bool, error| if holds { Ok(()) } else { Err(error) };
        require((1..=MAX_CLIENTS).contains(&clients), SettingsError::Clients)?;
        require(rate.is_finite() && rate > 0.0, SettingsError::Rate)?;
        require((0.0..=1.0).contains(&complete_share), SettingsError::Share)?;
        require(time_of(&settings, settings.requests) <= i64::MAX as u64, SettingsError::Duration)?;
        require(paths.iter().all(|steps| !steps.is_empty()), SettingsError::EmptyPath)?;
        let mut payloads = paths.iter().flatten().chain(noise);
        require(payloads.all(|payload| (1..=MAX_PAYLOAD_BYTES).contains(&payload.len())), SettingsError::Payload)?;
        require(complete_share == 0.0 || !paths.is_empty(), SettingsError::NoPath)?;
        require(complete_share == 1.0 || !noise.is_empty() || !abandonable.is_empty(), SettingsError::NoNoise)?;
        let (random, sessions) = (Rng::with_seed(settings.seed), vec![Session::default(); clients as usize]);
        Ok(Self { settings, random, sessions, abandonable, requests: 0, completed: 0 })
    }

    #[expect(clippy::should_implement_trait, reason = "the item borrows from the sessions")]
    pub fn next(&mut self) -> Option<Click<'_>> {
        if self.requests == self.settings.requests {
            return None;
        }
        let time = time_of(&self.settings, self.requests);
        self.requests += 1;
        let client = self.random.u32(..self.settings.clients);
        if let Session { step, steps, noise: 0, .. } = self.sessions[client as usize]
            && step == steps
        {
            self.sessions[client as usize] = self.start_session();
        }
        let session = &mut self.sessions[client as usize];
        let payload = if session.step < session.steps {
            let path = &self.settings.paths[session.path as usize];
            session.step += 1;
            self.completed += u64::from(session.step as usize == path.len());
            &path[session.step as usize - 1]
        } else {
            session.noise -= 1;
            &self.settings.noise[self.random.u32(..self.settings.noise.len() as u32) as usize]
        };
        Some(Click { time, client, payload })
    }

    /// How many whole paths the requests so far hold.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    fn start_session(&mut self) -> Session {
        let Settings { complete_share, paths, noise, .. } = &self.settings;
        let length = |path: u32| paths[path as usize].len() as u32;
        if self.random.f64() < *complete_share {
            let path = self.random.u32(..paths.len() as u32);
            return Session { path, step: 0, steps: length(path), noise: 0 };
        }
        let noise = if noise.is_empty() { 0 } else { self.random.u32(1..=LONGEST_BROWSE) };
        if self.abandonable.is_empty() || noise > 0 && self.random.bool() {
            return Session { noise, ..Session::default() };
        }
        let path = self.abandonable[self.random.u32(..self.abandonable.len() as u32) as usize];
        Session { path, step: 0, steps: self.random.u32(1..length(path)), noise }
    }
}

fn time_of(settings: &Settings, request: u64) -> u64 {
    settings.start_time.saturating_add((request as f64 * NANOS_PER_SECOND as f64 / settings.rate) as u64)
}
