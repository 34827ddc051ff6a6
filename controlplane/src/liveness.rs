//! Deadlines. A call may rightly be slow, so what is timed is the switch's answer to checks made beside it.

use crate::{Error, Result};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// For a switch that answers checks while one call is stuck.
const LONGEST_CALL: Duration = Duration::from_secs(120);

pub(crate) async fn within<T>(limit: Duration, switch: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(Error::Connection(format!("the switch at {switch} did not answer within {limit:?}"))))
}

/// Returns only when a check fails.
pub(crate) async fn until_dead<C: Future<Output = Result<()>>>(check: impl Fn() -> C) -> Error {
    loop {
        sleep(CHECK_EVERY).await;
        if let Err(error) = check().await {
            return error;
        }
    }
}

pub(crate) async fn while_alive<T, C: Future<Output = Result<()>>>(
    switch: &str,
    call: impl Future<Output = Result<T>>,
    check: impl Fn() -> C,
) -> Result<T> {
    tokio::select! {
        biased;
        result = within(LONGEST_CALL, switch, call) => result,
        error = until_dead(check) => Err(error),
    }
}
