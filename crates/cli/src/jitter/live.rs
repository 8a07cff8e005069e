//! Node leases' renewals, timed as the watch brings them, since the nodes' own clocks differ.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use rampmeter_core::Millis;
use rampmeter_planner::duration;
use rampmeter_planner::timers::BUCKET;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{self, explain};

/// The watch begins with what has changed since the list, all at once.
const CATCHING_UP: Duration = Duration::from_secs(1);

/// The number of leases, and the renewals in each bucket.
pub async fn renewals(cluster: &cluster::Arguments, period: Millis) -> Result<(usize, Vec<u32>)> {
    let leases = |client| Api::<Lease>::namespaced(client, "kube-node-lease");
    let list = leases(cluster.client().await?).list_metadata(&ListParams::default()).await.map_err(explain)?;
    ensure!(!list.items.is_empty(), "the cluster has no node lease");
    eprintln!("Watching for {}.", duration::text(period));

    // A watch may be silent for longer than a request.
    let (api, version) =
        (leases(Client::try_from(cluster.config().await?)?), list.metadata.resource_version.unwrap_or_default());
    let mut events = std::pin::pin!(api.watch_metadata(&WatchParams::default(), &version).await.map_err(explain)?);
    let (from, mut counts) = (Instant::now() + CATCHING_UP, vec![0; (period / BUCKET) as usize]);
    while let Ok(event) = timeout_at(from + Duration::from_millis(period), events.try_next()).await {
        let bucket =
            Instant::now().checked_duration_since(from).map(|time| time.as_millis() as usize / BUCKET as usize);
        match (event.map_err(explain)?, bucket.and_then(|bucket| counts.get_mut(bucket))) {
            (Some(WatchEvent::Modified(_)), Some(count)) => *count += 1,
            (Some(WatchEvent::Error(status)), _) => bail!("the watch failed: {}", status.message),
            (None, _) => bail!("the API server ended the watch early: choose a shorter --period"),
            _ => {}
        }
    }
    Ok((list.items.len(), counts))
}
