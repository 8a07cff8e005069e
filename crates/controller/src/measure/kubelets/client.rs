//! One read of one kubelet, bounded in time and size. It follows no redirect and uses no proxy.

use std::error::Error;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::header::{ACCEPT, AUTHORIZATION};
use axum::http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use rampmeter_api::cluster::kubelet::{self, Cause, Endpoint};
use rampmeter_core::{Millis, PodCounters, duration};

use super::Failure;
use super::token::Token;
use crate::options::Kubelets;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A container takes under 1 kB of the answer.
const LONGEST_BODY: usize = 2 << 20;
/// Longer than the time between two reads, so that a wake costs each kubelet one handshake.
const IDLE_CONNECTION: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct KubeletClient {
    http: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    timeout: Duration,
}

impl KubeletClient {
    /// It takes only the CA from `cluster`, so the controller's own credentials can't reach a kubelet.
    pub fn new(cluster: &Config, options: &Kubelets) -> Result<Self, Box<kube::Error>> {
        let mut tls = Config::new(cluster.cluster_url.clone());
        if let Some(authorities) = &options.authorities {
            tls.root_cert = Some(authorities.clone());
        } else {
            // With no list at all, kube would trust the system's authorities.
            tls.root_cert = Some(cluster.root_cert.clone().unwrap_or_default());
            tls.root_cert_file = cluster.root_cert_file.clone();
        }
        tls.accept_invalid_certs = !options.verify_certificate;
        let http = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION)
            .pool_max_idle_per_host(1)
            .build(tls.rustls_https_connector()?);
        Ok(Self { http, timeout: TIMEOUT })
    }

    pub(super) async fn read(&self, endpoint: &Endpoint, token: &Token) -> Result<Vec<PodCounters>, Failure> {
        let read = async {
            let body = tokio::time::timeout(self.timeout, self.get(endpoint, token)).await;
            let silence = || format!("no answer in {}", duration::to_a_tenth(self.timeout.as_millis() as Millis));
            let body = body.map_err(|_| Failure::new(Cause::Unreachable, silence()))?;
            let pods = kubelet::counters(&String::from_utf8_lossy(&body?));
            pods.ok_or_else(|| Failure::new(Cause::BadAnswer, "its answer has no CPU figures"))
        };
        read.await.map_err(|Failure { cause, error }| Failure::new(cause, format!("{endpoint}: {error}")))
    }

    async fn get(&self, endpoint: &Endpoint, token: &Token) -> Result<Bytes, Failure> {
        let request = Request::get(format!("https://{endpoint}{}", kubelet::PATH))
            .header(AUTHORIZATION, &token.0)
            .header(ACCEPT, "text/plain");
        let request = request.body(Empty::new()).map_err(|error| failure(&error))?;
        let response = self.http.request(request).await.map_err(|error| failure(&error))?;
        let cause = match response.status() {
            StatusCode::OK => {
                let body = Limited::new(response.into_body(), LONGEST_BODY).collect().await;
                return Ok(body.map_err(|error| failure(&*error))?.to_bytes());
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Cause::Refused,
            _ => Cause::BadAnswer,
        };
        Err(Failure::new(cause, format!("it answered {}", response.status())))
    }
}

/// By the innermost error, which is the one that says what happened.
fn failure(mut error: &(dyn Error + 'static)) -> Failure {
    // An I/O error's `source` skips the error that it wraps.
    while let Some(inner) = match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    } {
        error = inner;
        if let Some(rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
            return Failure::new(Cause::Certificate, error);
        }
    }
    match error.is::<LengthLimitError>() {
        true => Failure::new(Cause::BadAnswer, format!("its answer is over {} MiB", LONGEST_BODY >> 20)),
        false => Failure::new(Cause::Unreachable, error),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use axum::Router;
    use axum::body::Body;
    use axum::http::HeaderMap;
    use axum::response::Redirect;
    use axum::routing::{MethodRouter, get};
    use axum_server::tls_rustls::RustlsConfig;
    use serde_json::json;

    use super::*;

    const FIGURES: &str = "pod_cpu_usage_seconds_total{namespace=\"shop\",pod=\"web\"} 1.5 1767225600000\n";

    fn endpoint(listener: &TcpListener) -> Endpoint {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
        });
        Endpoint::of(&serde_json::from_value(status).unwrap()).unwrap()
    }

    /// Returns where it listens, and its self-signed certificate.
    fn serve(answer: MethodRouter) -> (Endpoint, Vec<u8>) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(crate::tls::provider());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = own.signing_key.serialize_der().try_into().unwrap();
        let tls = RustlsConfig::from_config(tls.with_single_cert(vec![own.cert.der().clone()], key).unwrap().into());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (endpoint, routes) = (endpoint(&listener), Router::new().route(kubelet::PATH, answer));
        let routes = routes.route("/elsewhere", get(FIGURES)).into_make_service();
        tokio::spawn(axum_server::from_tcp_rustls(listener, tls).unwrap().serve(routes));
        (endpoint, own.cert.der().to_vec())
    }

    fn client(authority: Option<Vec<u8>>, verify_certificate: bool) -> KubeletClient {
        let mut cluster = Config::new("https://cluster.test".parse().unwrap());
        cluster.root_cert = authority.map(|certificate| vec![certificate]);
        cluster.auth_info.token = Some("the controller's own".into());
        KubeletClient::new(&cluster, &Kubelets { read: true, verify_certificate, authorities: None }).unwrap()
    }

    async fn read(client: &KubeletClient, endpoint: &Endpoint) -> Result<usize, Cause> {
        let read = client.read(endpoint, &Token::new("reader").unwrap()).await;
        read.map(|pods| pods.len()).map_err(|failure| failure.cause)
    }

    #[tokio::test]
    async fn a_kubelet_is_shown_the_readers_token_and_no_other() {
        let (endpoint, _) = serve(get(async |headers: HeaderMap| {
            assert_eq!(headers.get_all(AUTHORIZATION).iter().collect::<Vec<_>>(), ["Bearer reader"]);
            FIGURES
        }));
        assert_eq!(read(&client(None, false), &endpoint).await, Ok(1));
    }

    #[tokio::test]
    async fn verification_trusts_only_the_clusters_authority() {
        let [(endpoint, own), (_, other)] = [(); 2].map(|()| serve(get(FIGURES)));
        assert_eq!(read(&client(Some(own), true), &endpoint).await, Ok(1));
        for authority in [Some(other), None] {
            assert_eq!(read(&client(authority, true), &endpoint).await, Err(Cause::Certificate));
        }
    }

    #[tokio::test]
    async fn a_bundle_takes_the_place_of_the_clusters_authority() {
        let [(in_bundle, bundled), (in_cluster, clusters)] = [(); 2].map(|()| serve(get(FIGURES)));
        let mut cluster = Config::new("https://cluster.test".parse().unwrap());
        cluster.root_cert = Some(vec![clusters]);
        let options = Kubelets { read: true, verify_certificate: true, authorities: Some(vec![bundled]) };
        let client = KubeletClient::new(&cluster, &options).unwrap();
        assert_eq!(read(&client, &in_bundle).await, Ok(1));
        assert_eq!(read(&client, &in_cluster).await, Err(Cause::Certificate));
    }

    #[tokio::test]
    async fn each_wrong_answer_has_its_cause() {
        for (what, answer, cause) in [
            ("401", get(StatusCode::UNAUTHORIZED), Cause::Refused),
            ("403", get(StatusCode::FORBIDDEN), Cause::Refused),
            ("500", get(StatusCode::INTERNAL_SERVER_ERROR), Cause::BadAnswer),
            ("a redirect", get(Redirect::temporary("/elsewhere")), Cause::BadAnswer),
            ("no figures", get("resource_scrape_error 1\n"), Cause::BadAnswer),
            ("too long", get(FIGURES.repeat(LONGEST_BODY / FIGURES.len() + 1)), Cause::BadAnswer),
        ] {
            assert_eq!(read(&client(None, false), &serve(answer).0).await, Err(cause), "{what}");
        }
    }

    #[tokio::test]
    async fn a_stall_in_the_handshake_or_the_body_ends_at_the_timeout() {
        let client = KubeletClient { timeout: Duration::from_millis(200), ..client(None, false) };
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let endless = get(async || Body::from_stream(futures::stream::pending::<std::io::Result<Bytes>>()));
        for endpoint in [endpoint(&silent), serve(endless).0] {
            assert_eq!(read(&client, &endpoint).await, Err(Cause::Unreachable));
        }
    }
}
