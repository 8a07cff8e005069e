//! The two listeners: TLS for the API server, and plain health checks and metrics, which need no certificate.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum_server::tls_rustls::RustlsConfig;
use tokio::sync::{mpsc, oneshot, watch as signal};

use crate::Error;
use crate::metrics::METRICS;
use crate::pacing::Input;
use crate::watches::View;

const LONGEST_TALLY: Duration = Duration::from_secs(1);

/// On both IP families where the kernel has IPv6, since a cluster may use either.
fn listen(port: u16) -> std::io::Result<TcpListener> {
    let addresses = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    let listener = TcpListener::bind(&addresses[..])?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

async fn scrape(view: &View, inputs: &mpsc::Sender<Input>) -> impl IntoResponse + use<> {
    let (done, tallied) = oneshot::channel();
    // A driver that is swamped must not hide the other figures.
    if inputs.try_send(Input::Tally(done)).is_ok() {
        let _ = tokio::time::timeout(LONGEST_TALLY, tallied).await;
    }
    let cluster = view.lock();
    let usable = cluster.policies.usable().count() as i64;
    METRICS.policies.of("usable").set(usable);
    METRICS.policies.of("unusable").set(cluster.policies.all().count() as i64 - usable);
    METRICS.paused.set((cluster.paused == Some(true)).into());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.text())
}

pub async fn health(
    port: u16,
    ready: Arc<AtomicBool>,
    view: Arc<View>,
    inputs: mpsc::Sender<Input>,
) -> Result<(), Error> {
    let readiness = async move || match ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "waiting for the first sync or the certificate"),
    };
    let routes = Router::new()
        .route("/healthz", get("alive"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(async move || scrape(&view, &inputs).await));
    let serve = async { axum_server::from_tcp(listen(port)?)?.serve(routes.into_make_service()).await };
    serve.await.map_err(|error| Error::Serve(port, error))
}

/// Listens only once it can answer properly. Until then the API server fails open without a wait.
pub async fn webhook(
    port: u16,
    mut tls: signal::Receiver<Option<RustlsConfig>>,
    view: Arc<View>,
    routes: Router,
    on_listening: impl FnOnce(),
) -> Result<(), Error> {
    view.synced().await;
    let Some(tls) = tls.wait_for(Option::is_some).await.ok().and_then(|tls| tls.clone()) else { return Ok(()) };
    let serve = async {
        let server = axum_server::from_tcp_rustls(listen(port)?, tls)?;
        on_listening();
        tracing::info!(port, "serving the webhook");
        server.serve(routes.into_make_service()).await
    };
    serve.await.map_err(|error| Error::Serve(port, error))
}
