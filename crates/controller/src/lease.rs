//! Leader election: the Lease picks the one replica that writes.
//!
//! Leadership has an expiry time. A leader that is cut off stops writing by its own clock, before another replica may
//! take over. Replicas' wall clocks are never compared. A lease has run out when a replica has seen it unchanged for
//! long enough, or when the API server's own timestamps show that it is that old.

#[cfg(test)]
mod tests;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use rampmeter_api::cluster::kubelet::Reads;
use rampmeter_api::names::INSTALLATION;
use rampmeter_core::jitter::{self, Backoff};
use rampmeter_core::{Millis, SECOND};
use tokio::sync::watch as signal;

use crate::request::{RequestError, within};
use crate::{clock, watch};

const DURATION: Millis = 15 * SECOND;
const RENEWAL: Millis = 2 * SECOND;
/// A write that the leader begins is abandoned after this long, and so before the lease ends.
pub const WRITE_TIMEOUT: Millis = 4 * SECOND;
const WRITING_TIME: Millis = DURATION - WRITE_TIMEOUT - SECOND;
/// Stamps are in whole seconds, and may come from two API servers.
const STAMP_ERROR: Millis = 3 * SECOND;

#[derive(Clone)]
pub struct Leadership(signal::Receiver<Millis>);

impl Leadership {
    pub fn may_write(&self) -> bool {
        clock::now() < *self.0.borrow()
    }

    /// Resolves at each renewal, and at a resignation.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// The channel carries the time until which writes may begin.
pub fn channel() -> (signal::Sender<Millis>, Leadership) {
    let (sender, receiver) = signal::channel(0);
    (sender, Leadership(receiver))
}

pub struct Elector {
    api: Api<Lease>,
    /// The pod's name, so that a leader whose node has rebooted carries on at once.
    identity: String,
    may_write_until: signal::Sender<Millis>,
    /// Each renewal carries this, so that it costs no write of its own.
    kubelet_reads: signal::Receiver<Reads>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The lease as last read, and since when it has looked like that.
#[derive(Default)]
struct Sighting {
    spec: Option<LeaseSpec>,
    since: Millis,
}

impl Elector {
    pub fn new(
        client: Client,
        namespace: &str,
        identity: String,
        may_write_until: signal::Sender<Millis>,
        kubelet_reads: signal::Receiver<Reads>,
    ) -> Self {
        Self { api: Api::namespaced(client, namespace), identity, may_write_until, kubelet_reads }
    }

    pub async fn campaign(&self) {
        let is_vacant = |lease: &Option<Lease>| std::future::ready(lease.as_ref().is_some_and(|l| holder(l).is_none()));
        let mut vacancies = watch::named(self.api.clone(), INSTALLATION).filter(is_vacant);
        let (mut sighting, mut backoff) = (Sighting::default(), Backoff::new(SECOND, 4 * SECOND));
        loop {
            let pause = match self.try_to_lead(&mut sighting).await {
                Ok(pause) => {
                    backoff.reset();
                    pause
                }
                Err(error) => {
                    if error.code() != Some(409) {
                        tracing::warn!(%error, "could not read or renew the lease");
                    }
                    backoff.pause(clock::draw())
                }
            };
            tokio::select! {
                () = clock::sleep_until(clock::now() + pause) => {}
                _ = vacancies.next() => {}
            }
        }
    }

    /// Returns how long to wait before the next try.
    async fn try_to_lead(&self, sighting: &mut Sighting) -> Result<Millis, RequestError> {
        let period = jitter::slight(RENEWAL, clock::draw());
        let found = within(WRITING_TIME, self.api.get_opt(INSTALLATION)).await?;
        let began = clock::now();
        let mut lease = found.clone().unwrap_or_default();
        // If the Lease was deleted, its last holder may still be writing, so wait until it would have run out.
        if found.is_some() && lease.spec != sighting.spec {
            // After a night with no replica, take a dead leader's Lease at once. Watching it run out would delay the
            // wake.
            let is_inherited = sighting.spec.is_none() && holder(&lease).is_some_and(|own| own != self.identity);
            let age = if is_inherited { self.age_by_api_server(&lease).await } else { None };
            *sighting = Sighting { spec: lease.spec.clone(), since: began - age.unwrap_or(0).min(DURATION) };
        }
        lease.spec = sighting.spec.clone();
        let is_ours = holder(&lease) == Some(&self.identity);
        if !is_ours && holder(&lease).is_some() && began < sighting.since + DURATION {
            self.may_write_until.send_if_modified(|until| std::mem::take(until) != 0);
            return Ok(period.min(sighting.since + DURATION - began));
        }

        let (now, spec) = (Some(MicroTime(jiff::Timestamp::now())), lease.spec.get_or_insert_default());
        if !is_ours {
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = now.clone();
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = Some((DURATION / SECOND) as i32);
        spec.renew_time = now;
        lease.metadata.name = Some(INSTALLATION.into());
        self.kubelet_reads.borrow().write_to(&mut lease);
        let parameters = PostParams::default();
        let written = match found {
            Some(_) => within(WRITING_TIME, self.api.replace(INSTALLATION, &parameters, &lease)).await?,
            None => within(WRITING_TIME, self.api.create(&parameters, &lease)).await?,
        };
        *sighting = Sighting { spec: written.spec, since: began };
        if self.may_write_until.send_replace(began + WRITING_TIME) < began {
            tracing::info!("leading");
        }
        Ok(period)
    }

    /// The least time since the lease was written. A dry run shows how the API server would stamp a write now.
    async fn age_by_api_server(&self, lease: &Lease) -> Option<Millis> {
        let stamp = |lease: &Lease| lease.managed_fields().iter().filter_map(|own| Some(own.time.as_ref()?.0)).max();
        let (mut trial, dry_run) = (lease.clone(), PostParams { dry_run: true, ..PostParams::default() });
        trial.spec.as_mut()?.renew_time = Some(MicroTime(jiff::Timestamp::now()));
        let trial = within(WRITE_TIMEOUT, self.api.replace(INSTALLATION, &dry_run, &trial)).await.ok()?;
        let age = Millis::try_from(stamp(&trial)?.duration_since(stamp(lease)?).as_millis()).ok()?;
        age.checked_sub(STAMP_ERROR)
    }

    /// Lets the other replica take over at once.
    pub async fn resign(&self) {
        self.may_write_until.send_replace(0);
        let vacate = async {
            let ours = self.api.get_opt(INSTALLATION).await?.filter(|lease| holder(lease) == Some(&self.identity));
            if let Some(mut lease) = ours {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(INSTALLATION, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = within(WRITE_TIMEOUT, vacate).await {
            tracing::warn!(%error, "could not give up the lease, which will run out");
        }
    }
}
