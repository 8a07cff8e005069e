//! Real requests at a steady rate, dealt in turn to some pods.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rampmeter_e2e::{Cluster, get};

#[derive(Default)]
struct Shared {
    addresses: Vec<String>,
    latencies: Vec<Duration>,
}

/// It ends when this is dropped.
pub struct Load(Arc<Mutex<Shared>>);

impl Load {
    /// Each request has a thread, so that a slow answer delays no other.
    pub fn begin(cluster: &Cluster, path: &'static str, per_second: u32) -> Result<Self> {
        let load = Self(Arc::default());
        let (shared, began) = (Arc::downgrade(&load.0), Instant::now());
        cluster.spawn_in_network(move || {
            for (number, load) in
                (0..).map_while(|number| Some((number, shared.clone())).filter(|_| shared.strong_count() > 0))
            {
                thread::spawn(move || {
                    let load = || load.upgrade().map(Self);
                    let address = load()?.with(|own| own.addresses.iter().cycle().nth(number as usize).cloned())?;
                    let sent = Instant::now();
                    let latency = get(&address, path).map_or(Duration::MAX, |_| sent.elapsed());
                    load()?.with(|own| own.latencies.push(latency));
                    Some(())
                });
                thread::sleep((Duration::from_secs(1) * (number + 1) / per_second).saturating_sub(began.elapsed()));
            }
            Ok(())
        })?;
        Ok(load)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Shared) -> T) -> T {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn aim_at(&self, addresses: Vec<String>) {
        self.with(|own| own.addresses = addresses);
    }

    /// Of the requests since the last call. `None` if over 1% failed.
    pub fn take_p99(&self) -> Option<Duration> {
        let mut latencies = self.with(|own| std::mem::take(&mut own.latencies));
        latencies.sort();
        latencies.get(latencies.len() * 99 / 100).copied().filter(|&latency| latency != Duration::MAX)
    }
}
