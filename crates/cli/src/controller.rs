use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::NodeSelector;
use rampmeter_api::admission::inject::Image;
use rampmeter_controller::{Autoscaling, Kubelets, Options};
use rampmeter_core::{DEFAULT_MAX_WAIT, LongerProbes, Millis};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::cluster;
use crate::output::Format;

/// `None` is `auto`. Without the alias, clap would take it for a flag that may be absent.
type MaxWait = Option<Millis>;

#[derive(clap::Args)]
pub struct Arguments {
    /// The namespace that rampmeter is installed in
    #[arg(short, long, env = "POD_NAMESPACE")]
    namespace: String,
    /// This replica's name in the lease
    #[arg(long, env = "POD_NAME")]
    pod_name: String,
    /// This replica's node selector, as JSON
    #[arg(long, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<BTreeMap<String, String>>(text))]
    node_selector: BTreeMap<String, String>,
    /// This replica's required node affinity, as JSON
    #[arg(long, env = "RAMPMETER_NODE_AFFINITY", value_parser = |text: &str| serde_json::from_str::<NodeSelector>(text))]
    node_affinity: Option<NodeSelector>,
    /// The image of the injected waiter
    #[arg(long, value_name = "IMAGE")]
    waiter_image: String,
    /// The architectures that the image has
    #[arg(long, value_delimiter = ',', default_value = "amd64")]
    architectures: Vec<String>,
    /// A pull secret to add to paced pods; may be repeated
    #[arg(long, value_name = "NAME")]
    waiter_pull_secret: Vec<String>,
    /// The longest that a pod is held, before a random 0 to 50% is added: a duration, or auto, which grows from 15m
    #[arg(long, default_value = "auto", value_parser = max_wait)]
    max_wait: MaxWait,
    /// How much patience paced pods gain: auto, off, or a duration to add
    #[arg(long, value_name = "SETTING", default_value = "auto", value_parser = rampmeter_api::pod::probes::parse)]
    longer_probes: LongerProbes,
    /// The most tickets written in a second
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    tickets_per_second: u32,
    /// Read no CPU counters from kubelets
    #[arg(long)]
    no_kubelet_reads: bool,
    /// Read only kubelets whose certificate passes verification
    #[arg(long, env = "RAMPMETER_VERIFY_KUBELET_CERTIFICATE", value_name = "BOOL", action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    verify_kubelet_certificate: bool,
    /// The certificates that sign the kubelets', if the cluster's CA does not
    #[arg(long, env = "RAMPMETER_KUBELET_CA_BUNDLE", value_name = "PEM", allow_hyphen_values = true)]
    kubelet_ca_bundle: Option<String>,
    /// Serve warm_cpu_utilization on custom.metrics.k8s.io, unless another adapter has that API
    #[arg(long)]
    metrics_api: bool,
    /// Export warm_cpu_utilization on /metrics
    #[arg(long)]
    export_warm_cpu: bool,
    /// The warm-up of a pod that declares none, until its own is learned
    #[arg(long, default_value = "2m", value_parser = |text: &str| from_seconds_to_day(0, text))]
    default_warmup: Millis,
    /// Evict pods that are being killed because they start together, where a StartPolicy asks for it
    #[arg(long)]
    rescue: bool,
    /// Evict held pods that an idle node would have Ready much sooner, where a StartPolicy asks for it
    #[arg(long)]
    rebalance: bool,
    /// Don't learn which workloads exit until others are up, and hold no pod for that
    #[arg(long)]
    no_learned_order: bool,
    /// Raise the CPU limits of new pods and give their own back in place, where a StartPolicy asks for it
    #[arg(long)]
    boost: bool,
    #[arg(long, default_value_t = 10250)]
    webhook_port: u16,
    #[arg(long, default_value_t = 8080)]
    health_port: u16,
    /// error, warn, info or debug, which logs every ticket
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
    /// json writes one object a line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    #[command(flatten)]
    cluster: cluster::Arguments,
}

fn from_seconds_to_day(least: i64, text: &str) -> Result<Millis> {
    let duration: SignedDuration = text.parse()?;
    let allowed = SignedDuration::from_secs(least)..=SignedDuration::from_hours(24);
    ensure!(allowed.contains(&duration), "it must be {least}s to 24h");
    Ok(duration.as_millis() as Millis)
}

fn max_wait(text: &str) -> Result<MaxWait> {
    (text != "auto").then(|| from_seconds_to_day(1, text)).transpose()
}

fn authorities(bundle: &str) -> Result<Vec<Vec<u8>>> {
    let certificates = CertificateDer::pem_slice_iter(bundle.as_bytes()).map(|read| read.map(|der| der.to_vec()));
    let certificates: Vec<_> = certificates.collect::<Result<_, _>>().context("the kubelets' CA bundle is not PEM")?;
    ensure!(!certificates.is_empty(), "the kubelets' CA bundle holds no certificate");
    Ok(certificates)
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move { terminate.recv().await.unwrap_or_default() })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(std::future::pending())
}

pub async fn run(arguments: Arguments) -> Result<()> {
    use tracing_subscriber::prelude::*;
    let levels = tracing_subscriber::filter::Targets::new()
        .with_target("rampmeter", arguments.log_level)
        .with_default(tracing::Level::ERROR);
    let lines = tracing_subscriber::fmt::layer().with_target(false);
    let lines = match arguments.log_format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(levels).init();

    let options = Options {
        namespace: arguments.namespace,
        pod_name: arguments.pod_name,
        node_selector: arguments.node_selector,
        node_affinity: arguments.node_affinity.unwrap_or_default(),
        image: Image {
            reference: arguments.waiter_image,
            architectures: arguments.architectures,
            pull_secrets: arguments.waiter_pull_secret,
        },
        max_wait: arguments.max_wait.unwrap_or(DEFAULT_MAX_WAIT),
        max_wait_grows: arguments.max_wait.is_none(),
        longer_probes: arguments.longer_probes,
        webhook_port: arguments.webhook_port,
        health_port: arguments.health_port,
        tickets_per_second: arguments.tickets_per_second,
        rescue: arguments.rescue,
        rebalance: arguments.rebalance,
        learns_order: !arguments.no_learned_order,
        boost: arguments.boost,
        autoscaling: Autoscaling {
            serves_api: arguments.metrics_api,
            exports: arguments.export_warm_cpu,
            default_warmup: arguments.default_warmup,
        },
        kubelets: Kubelets {
            read: !arguments.no_kubelet_reads,
            verify_certificate: arguments.verify_kubelet_certificate,
            authorities: arguments.kubelet_ca_bundle.as_deref().map(authorities).transpose()?,
        },
    };
    Ok(rampmeter_controller::run(arguments.cluster.config().await?, options, stop_signal()?).await?)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        arguments: Arguments,
    }

    fn parse(flags: &[&str]) -> Arguments {
        let required = ["controller", "--namespace=a", "--pod-name=a", "--waiter-image=a"];
        Line::try_parse_from(required.iter().chain(flags)).unwrap().arguments
    }

    #[test]
    fn only_auto_is_a_max_wait_that_grows() {
        assert_eq!([parse(&[]).max_wait, parse(&["--max-wait=auto"]).max_wait], [None, None]);
        assert_eq!(parse(&["--max-wait=15m"]).max_wait, Some(DEFAULT_MAX_WAIT));
    }

    #[test]
    fn kubelets_are_verified_unless_that_is_switched_off() {
        assert!(parse(&[]).verify_kubelet_certificate);
        assert!(parse(&["--verify-kubelet-certificate"]).verify_kubelet_certificate);
        assert!(!parse(&["--verify-kubelet-certificate=false"]).verify_kubelet_certificate);
    }

    #[test]
    fn a_bundle_must_hold_certificates() {
        let block = |body: &str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        assert_eq!(authorities(&block("AQID").repeat(2)).unwrap(), [[1, 2, 3]; 2]);
        for wrong in [block("!"), "ca.crt".into()] {
            assert!(authorities(&wrong).unwrap_err().to_string().contains("CA bundle"));
        }
    }
}
