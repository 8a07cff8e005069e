//! The cluster's network, credentials, etcd, API server, scheduler and controller manager.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;

use super::kubelet_api::AUTHORITY;
use super::sandbox::daemon_group;
use super::{API_SERVICE_ADDRESS, Cluster, NODE_ADDRESS};
use crate::{Run, wait_for};

pub(super) const BRIDGE: &str = "pods0";
const API_SERVER: &str = "kube-apiserver";
const START_TIMEOUT: Duration = Duration::from_secs(120);

impl Cluster {
    pub(super) fn start_control_plane(&self) -> Result<()> {
        self.create_network()?;
        self.write_credentials()?;
        self.write_kubelet_certificates()?;
        // Pods get this as the cluster's CA.
        let [api_server, kubelets] = ["tls.crt", AUTHORITY].map(|name| fs::read(self.directory().join(name)));
        self.sandbox.write("ca.crt", [api_server?, kubelets?].concat())?;
        self.write_client_certificate("proxy", &[(DnType::CommonName, "front-proxy")])?;
        let administrator = [(DnType::CommonName, API_SERVER), (DnType::OrganizationName, "system:masters")];
        self.write_client_certificate("kubelet-client", &administrator)?;
        // In memory, a slow disk cannot stall the API server.
        self.mount_tmpfs("etcd")?;
        self.sandbox.start_daemon(
            "etcd",
            &[
                "--data-dir=etcd/data",
                "--listen-client-urls=http://127.0.0.1:2379",
                "--advertise-client-urls=http://127.0.0.1:2379",
            ],
        )?;
        self.start_api_server()?;

        let shared = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"];
        self.sandbox.start_daemon("kube-scheduler", &shared)?;
        let own =
            ["--service-account-private-key-file=tls.key", "--root-ca-file=ca.crt", "--flex-volume-plugin-dir=flex"];
        let more: Vec<_> = self.options.controller_manager_flags.iter().map(String::as_str).collect();
        self.sandbox.start_daemon("kube-controller-manager", &[&shared, &own, &more[..]].concat())?;
        self.wait_for_service_account("default")
    }

    /// Starts the API server again after [`Cluster::stop_api_server`], and returns once it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        let advertised = format!("--advertise-address={NODE_ADDRESS}");
        let mut flags = vec![
            "--etcd-servers=http://127.0.0.1:2379",
            &advertised,
            // Without kube-proxy, the Service's port has to be the real one, and webhooks are reached by endpoint.
            "--secure-port=443",
            "--enable-aggregator-routing",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--kubelet-client-certificate=kubelet-client.crt",
            "--kubelet-client-key=kubelet-client.key",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--cert-dir=.",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--requestheader-client-ca-file=proxy-ca.crt",
            "--requestheader-allowed-names=front-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--proxy-client-cert-file=proxy.crt",
            "--proxy-client-key-file=proxy.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
        ];
        flags.extend(self.options.api_server_flags.iter().map(String::as_str));
        self.sandbox.start_daemon(API_SERVER, &flags)?;
        self.wait_for_daemon(API_SERVER, || {
            self.kubectl(&["get", "--raw=/readyz", "--request-timeout=5s"]).map(|_| true)
        })
    }

    /// Kills the API server: connections to it are refused. etcd keeps the cluster's state.
    pub fn stop_api_server(&self) -> Result<()> {
        self.sandbox.cgroups().kill(&[&daemon_group(API_SERVER)])
    }

    /// Suspends the API server: connections to it stay open and get no answer.
    pub fn freeze_api_server(&self) -> Result<()> {
        self.signal_api_server(Signal::STOP)
    }

    pub fn thaw_api_server(&self) -> Result<()> {
        self.signal_api_server(Signal::CONT)
    }

    fn signal_api_server(&self, signal: Signal) -> Result<()> {
        ensure!(self.sandbox.cgroups().signal(daemon_group(API_SERVER), signal)? > 0, "the API server is not running");
        Ok(())
    }

    /// Waits until a daemon is `ready`, but no longer than it lives.
    pub(super) fn wait_for_daemon(&self, program: &str, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
        let exited = || self.sandbox.cgroups().processes(daemon_group(program)).is_empty();
        wait_for(&format!("{program} to be ready"), START_TIMEOUT, || Ok(exited() || ready()?))?;
        ensure!(!exited(), "{program} exited");
        Ok(())
    }

    pub(super) fn mount_tmpfs(&self, directory: &str) -> Result<()> {
        self.sandbox.inside("mount").args(["-t", "tmpfs", "-o", "X-mount.mkdir", "tmpfs", directory]).run().map(drop)
    }

    fn create_network(&self) -> Result<()> {
        // A bridge with no hardware address of its own changes it as pods come and go, which stalls the other pods.
        let script = format!(
            "link set lo up
             address add {API_SERVICE_ADDRESS}/32 dev lo
             link add {BRIDGE} address 02:00:00:00:00:01 type bridge
             address add {NODE_ADDRESS}/16 dev {BRIDGE}
             link set {BRIDGE} up\n"
        );
        self.sandbox.inside("ip").args(["-batch", "-"]).run_with_input(script.as_bytes()).map(drop)
    }

    /// What the API server shows to aggregated APIs or to the kubelet, with an authority of its own.
    fn write_client_certificate(&self, file: &str, subject: &[(DnType, &str)]) -> Result<()> {
        let (mut authority, mut own, key) =
            (CertificateParams::default(), CertificateParams::default(), KeyPair::generate()?);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        subject.iter().for_each(|(part, name)| own.distinguished_name.push(part.clone(), *name));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        self.sandbox.write(&format!("{file}-ca.crt"), authority.pem())?;
        self.sandbox.write(&format!("{file}.crt"), own.signed_by(&key, &authority)?.pem())?;
        self.sandbox.write(&format!("{file}.key"), key.serialize_pem())
    }

    pub(super) fn administrators_token(&self) -> Result<String> {
        let line = fs::read_to_string(self.directory().join("tokens.csv"))?;
        Ok(line.split(',').next().unwrap_or_default().to_owned())
    }

    /// One self-signed certificate serves the API and signs service account tokens; one token is every daemon's.
    fn write_credentials(&self) -> Result<()> {
        let key = KeyPair::generate()?;
        let names = ["127.0.0.1", NODE_ADDRESS, API_SERVICE_ADDRESS, "kubernetes.default.svc"].map(String::from);
        self.sandbox.write("tls.crt", CertificateParams::new(names)?.self_signed(&key)?.pem())?;
        self.sandbox.write("tls.key", key.serialize_pem())?;

        let token = hex::encode(rand::random::<[u8; 16]>());
        self.sandbox.write("tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "embedded", "cluster": {
                "server": format!("https://{NODE_ADDRESS}"),
                "certificate-authority": self.directory().join("tls.crt"),
            }}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "embedded", "context": {"cluster": "embedded", "user": "admin"}}],
            "current-context": "embedded",
        });
        self.sandbox.write("kubeconfig", kubeconfig.to_string())
    }
}
