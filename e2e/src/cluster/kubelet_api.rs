//! The kubelet's own HTTPS API. As on a real node, it has the API server authenticate and authorize each caller.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Cluster, GuestNode, NODE_ADDRESS, NODE_NAME};

const PORT: u16 = 10250;
const TIMEOUT: Duration = Duration::from_secs(20);
/// The kubelet makes itself a self-signed certificate here, unless it finds one.
pub(super) const CERTIFICATE_DIRECTORY: &str = "kubelet-pki";
/// The certificate of the cluster's CA that signs the kubelets'.
pub(super) const AUTHORITY: &str = "kubelet-ca.crt";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and these connections stay on this machine")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// For threads in the cluster's network.
pub(super) struct KubeletApi(Arc<ClientConfig>);

impl KubeletApi {
    /// Returns the status and the body.
    pub fn get(&self, path: &str, token: Option<&str>) -> Result<(u16, String)> {
        let socket = TcpStream::connect((NODE_ADDRESS, PORT))?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut stream = StreamOwned::new(ClientConnection::new(self.0.clone(), NODE_NAME.try_into()?)?, socket);
        let authorization = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        // In HTTP/1.0 the answer is never chunked, and ends with the connection.
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{authorization}\r\n").as_bytes())?;
        let mut answer = Vec::new();
        match stream.read_to_end(&mut answer) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
            _ => {}
        }
        let answer = String::from_utf8(answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").with_context(|| format!("not HTTP: {answer:.200}"))?;
        Ok((head.split(' ').nth(1).context("the answer has no status")?.parse()?, body.to_owned()))
    }
}

impl Cluster {
    pub(super) fn kubelet_api(&self) -> Result<KubeletApi> {
        let own = self.directory().join(CERTIFICATE_DIRECTORY).join("kubelet.crt");
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(own)?.flatten());
        let tls = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
        Ok(KubeletApi(tls.with_root_certificates(roots).with_no_client_auth().into()))
    }

    /// Returns the status and the body that the kubelet gives to the bearer of `token`, or to a stranger.
    pub fn ask_kubelet(&self, path: &str, token: Option<&str>) -> Result<(u16, String)> {
        let (kubelet, path, token) = (self.kubelet_api()?, path.to_owned(), token.map(str::to_owned));
        let asking = self.spawn_in_network(move || kubelet.get(&path, token.as_deref()))?;
        asking.join().map_err(|_| anyhow!("the asking thread panicked"))?
    }

    /// Restarts a self-signed kubelet with a certificate that the cluster's CA vouches for. Its pods run on.
    pub fn certify_kubelet(&self) -> Result<()> {
        self.give_kubelet_its_certificate()?;
        self.restart_kubelet()
    }

    pub(super) fn give_kubelet_its_certificate(&self) -> Result<()> {
        for ending in ["crt", "key"] {
            let content = fs::read(self.directory().join(format!("{NODE_NAME}.{ending}")))?;
            self.sandbox.write(&format!("{CERTIFICATE_DIRECTORY}/kubelet.{ending}"), content)?;
        }
        Ok(())
    }

    /// Writes `NODE.crt` and `NODE.key` for each node that the cluster can have.
    pub(super) fn write_kubelet_certificates(&self) -> Result<()> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "kubernetes");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        for (node, address) in [(NODE_NAME, NODE_ADDRESS), (GuestNode::NAME, GuestNode::ADDRESS)] {
            let (mut own, key) = (CertificateParams::new([node, address].map(String::from))?, KeyPair::generate()?);
            own.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
            // With its issuer after it, as in the file that a kubelet makes for itself.
            self.sandbox.write(&format!("{node}.crt"), own.signed_by(&key, &authority)?.pem() + &authority.pem())?;
            self.sandbox.write(&format!("{node}.key"), key.serialize_pem())?;
        }
        self.sandbox.write(AUTHORITY, authority.pem())
    }
}
