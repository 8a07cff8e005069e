//! The I/O around the core.
//!
//! Every replica watches and serves the webhook. Only the holder of the lease writes tickets and Events.
//!
//! The main modules are `watch`, `lease`, `measure`, `write`, `webhook`, `metrics_api`, `pacing` and `health`. Each
//! uses only those before it in that list. The other modules are small parts that they share.

mod announcer;
mod clock;
mod error;
mod health;
mod input;
mod lease;
mod listen;
mod measure;
mod metrics;
mod metrics_api;
mod options;
mod pacing;
mod request;
mod tls;
pub mod watch;
mod webhook;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kube::{Client, Config};
use tokio::sync::{mpsc, watch as signal};
use tokio::task::JoinSet;

pub use self::error::Error;
use self::measure::{kubelets, usage};
pub use self::options::{Autoscaling, Kubelets, Options};
pub use self::webhook::certificate::verify_certificate;
pub use self::webhook::probe;
use self::webhook::{admission, certificate, server};
use self::write::{
    blocked, boosts, disruption, events, missed, permit, profiles, rebalance, rescue, start_logs, statuses,
};

/// How long a stopping replica goes on serving, while its address is taken out of the Service.
const DRAIN: Duration = Duration::from_secs(3);
const INPUTS_QUEUED: usize = 1024;

/// Runs until `stop` resolves.
pub async fn run(mut config: Config, options: Options, stop: impl Future<Output = ()>) -> Result<(), Error> {
    // Every caller has a jittered back-off of its own, and a ticket that is retried blindly would be stale.
    config.default_retry = false;
    let client = Client::try_from(config.clone()).map_err(|error| Error::Client(error.into()))?;
    let mut tasks = JoinSet::<Result<(), Error>>::new();
    let ready = Arc::new(AtomicBool::new(false));
    let (term, leadership) = lease::channel();
    let (announcer, announcements) = announcer::channel(&options);
    let (kubelet_reads, reported_reads) = kubelets::channel(&options);
    let (inputs, received) = mpsc::channel(INPUTS_QUEUED);
    let (tls, served_tls) = signal::channel(None);
    let view = Arc::new(watch::View::new(options.clone(), announcer.clone()));
    tasks.spawn(health::serve(options.health_port, ready.clone(), view.clone(), inputs.clone()));
    tasks.spawn(forever(events::write(client.clone(), announcements, view.clone(), leadership.clone())));
    tasks.spawn(forever(certificate::keep(client.clone(), options.clone(), tls)));
    tasks.spawn(forever(statuses::keep(client.clone(), view.clone(), inputs.clone(), leadership.clone())));
    tasks.spawn(forever(profiles::keep(client.clone(), view.clone(), inputs.clone(), leadership.clone())));
    tasks.spawn(forever(start_logs::keep(client.clone(), view.clone(), leadership.clone())));
    tasks.spawn(forever(permit::keep(client.clone(), view.clone(), leadership.clone())));
    tasks.spawn(forever(blocked::replace(client.clone(), view.clone(), leadership.clone(), announcer.clone())));
    tasks.spawn(forever(missed::tell(view.clone(), leadership.clone(), announcer.clone())));
    tasks.spawn(forever(usage::poll(client.clone(), view.clone(), inputs.clone())));
    tasks.spawn(forever(watch::follow_all(client.clone(), view.clone(), inputs.clone())));
    tasks.spawn(pacing::watchdog::watch(inputs.clone()));
    if options.kubelets.read {
        let kubelets = kubelets::KubeletClient::new(&config, &options.kubelets).map_err(Error::KubeletClient)?;
        let (view, inputs, leadership) = (view.clone(), inputs.clone(), leadership.clone());
        tasks.spawn(forever(kubelets::poll(client.clone(), kubelets, view, inputs, leadership, kubelet_reads)));
    }
    tasks.spawn(forever(boosts::take_back(client.clone(), view.clone(), leadership.clone(), announcer.clone())));
    if options.boost {
        tasks.spawn(forever(boosts::discover_resize(client.clone(), view.clone())));
    }
    if options.rescue {
        let rescue = rescue::keep(client.clone(), view.clone(), inputs.clone(), leadership.clone(), announcer.clone());
        tasks.spawn(forever(rescue));
    }
    if options.rebalance {
        let moves =
            rebalance::keep(client.clone(), view.clone(), inputs.clone(), leadership.clone(), announcer.clone());
        tasks.spawn(forever(moves));
    }
    let mut routes = admission::routes(view.clone(), inputs);
    if options.autoscaling.serves_api {
        let (found, front_proxy) = signal::channel(None);
        routes = routes.merge(metrics_api::routes(client.clone(), view.clone(), front_proxy.clone()));
        tasks.spawn(forever(metrics_api::follow_front_proxy(client.clone(), found)));
        let keep = metrics_api::keep_registered(
            client.clone(),
            view.clone(),
            front_proxy,
            leadership.clone(),
            announcer.clone(),
        );
        tasks.spawn(forever(keep));
    }
    if options.autoscaling.exports {
        tasks.spawn(forever(metrics_api::keep_exported(client.clone(), view.clone(), leadership.clone())));
    }
    tasks.spawn(forever(pacing::run(client.clone(), view.clone(), received, leadership.clone(), announcer.clone())));
    tasks.spawn(forever(probe::repeat(client.clone(), view.clone(), leadership, announcer)));
    tasks.spawn(forever(disruption::keep_label(client.clone(), view.clone())));
    let on_listening = move || ready.store(true, Ordering::Relaxed);
    tasks.spawn(server::serve(options.webhook_port, served_tls, view.clone(), routes, on_listening));

    let elector = lease::Elector::new(client, &options.namespace, options.pod_name.clone(), term, reported_reads);
    let campaign = async {
        // A replica that can't pace yet must not keep the lease from one that can.
        view.synced().await;
        elector.campaign().await
    };
    let outcome = tokio::select! {
        () = stop => Ok(()),
        () = campaign => Ok(()),
        Some(ended) = tasks.join_next() => ended.unwrap_or_else(|panic| Err(panic.into())),
    };
    elector.resign().await;
    if outcome.is_ok() {
        tokio::time::sleep(DRAIN).await;
    }
    outcome
}

async fn forever(task: impl Future<Output = ()>) -> Result<(), Error> {
    task.await;
    Ok(())
}
