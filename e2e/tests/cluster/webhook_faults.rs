//! The webhook fails open, bounds what it reads, and repairs its own certificate.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rampmeter_e2e::{Cluster, Signal, wait_for, wait_for_value};
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::https::Endpoint;
use crate::operator::{home, rampmeter, refusal};
use crate::replicas;
use crate::tenant::{TIMEOUT, Tenant, is_ready, is_running, items, waiter};
use crate::{beside_others, on_cluster};

const HOST: &str = "rampmeter.rampmeter.svc";
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Each replica, trusted as the API server trusts it.
fn webhooks(cluster: &Cluster) -> Result<Vec<Endpoint<'_>>> {
    let configuration = cluster.get(&["mutatingwebhookconfiguration", "rampmeter"])?;
    let bundles: Vec<_> =
        items(&configuration["webhooks"]).iter().map(|hook| &hook["clientConfig"]["caBundle"]).collect();
    ensure!(bundles.iter().all(|bundle| *bundle == bundles[0]), "the webhooks' caBundles differ");
    let bundle = BASE64_STANDARD.decode(bundles[0].as_str().context("there is no caBundle")?)?;
    let endpoint = |pod: &Value| {
        let address = pod["status"]["podIP"].as_str().context("a replica has no address")?;
        Endpoint::new(cluster, format!("{address}:10250"), HOST, &bundle)
    };
    replicas::all(cluster)?.iter().map(endpoint).collect()
}

fn create_unpaced_in_time(shop: Tenant, pod: &Value, fault: &str) -> Result<()> {
    let api = Endpoint::api_server(shop.cluster)?;
    let began = Instant::now();
    let answer = api.post(&format!("/api/v1/namespaces/{}/pods", shop.namespace), &pod.to_string())?;
    let took = began.elapsed();
    println!("with the webhook {fault}, creating a pod took {took:.2?}");
    ensure!(answer.status == 201 && waiter(&answer.body).is_none(), "{answer:?}");
    ensure!(took < LONGEST_DELAY, "it took {took:?}");
    Ok(())
}

#[test]
#[ignore = "slow"]
fn a_silent_or_absent_webhook_lets_pods_through_unpaced_and_they_still_count() -> Result<()> {
    on_cluster(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        shop.until_injecting(true)?;

        let replicas = replicas::all(cluster)?;
        let signal = |signal| replicas.iter().try_for_each(|replica| cluster.signal_pod(replica, signal));
        signal(Signal::STOP)?;
        create_unpaced_in_time(shop, &shop.hog(), "silent")?;
        signal(Signal::CONT)?;

        shop.until("hog", "to run", is_running)?;
        shop.until_injecting(true)?;
        cluster.apply(&shop.light_pod("next"))?;
        let reason = shop.until_event("Held", "next")?;
        assert!(reason.contains("1 starting"), "{reason}");
        shop.kubectl(&["delete", "pod", "hog"])?;
        shop.until("next", "to be Ready", is_ready)?;
        rampmeter(cluster, &["verify"])?;

        replicas::settle_at(cluster, 0)?;
        create_unpaced_in_time(shop, &shop.light_pod("alone"), "gone")?;
        shop.until("alone", "to be Ready", is_ready)?;
        let complaint = refusal(rampmeter(cluster, &["verify", "--timeout=0"]))?;
        assert!(complaint.contains("can't reach rampmeter's webhook"), "{complaint}");
        Ok(())
    })
}

#[test]
fn the_webhook_survives_bad_requests_and_the_loss_of_its_certificate() -> Result<()> {
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        bodies_are_bounded(cluster)?;
        let first = agreed_certificate(shop, "the install")?;

        home(cluster).kubectl(&["delete", "secret", "rampmeter-tls"])?;
        assert_eq!(agreed_certificate(shop, "deleting the Secret")?, first);

        overwrite_bundle(cluster, &certificate(SystemTime::now() + 365 * DAY)?.0)?;
        assert_eq!(agreed_certificate(shop, "overwriting the caBundle")?, first);

        store(cluster, &("garbled".into(), "garbled".into()))?;
        assert_eq!(agreed_certificate(shop, "garbling the Secret")?, first);

        let expired = certificate(SystemTime::now() - DAY)?;
        store(cluster, &expired)?;
        overwrite_bundle(cluster, &expired.0)?;
        assert_eq!(agreed_certificate(shop, "restoring an expired certificate")?, first);
        replicas::ensure_none_restarted(cluster)
    })
}

#[test]
#[ignore = "slow"]
fn replicas_agree_on_a_successor_to_an_expired_or_ageing_certificate() -> Result<()> {
    const RENEWED_BEFORE: Duration = DAY.saturating_mul(60);
    const UNTIL_DUE: Duration = Duration::from_secs(12);
    beside_others(|cluster| {
        cluster.install_chart(&[])?;
        let shop = Tenant::paced(cluster, "shop")?;
        replicas::settle_at(cluster, 0)?;
        let expired = certificate(SystemTime::now() - DAY)?;
        store(cluster, &expired)?;
        overwrite_bundle(cluster, &expired.0)?;
        replicas::settle_at(cluster, 2)?;
        assert_ne!(agreed_certificate(shop, "starting with an expired certificate")?, expired.0);

        let ageing = certificate(SystemTime::now() + RENEWED_BEFORE + UNTIL_DUE)?;
        store(cluster, &ageing)?;
        assert_eq!(agreed_certificate(shop, "storing a certificate that is nearly due")?, ageing.0);
        let mut looks = 0;
        wait_for("the certificate to be renewed", TIMEOUT, || {
            // Stands in for the hourly look at the certificate.
            looks += 1;
            home(cluster).kubectl(&["annotate", "--overwrite", "secret", "rampmeter-tls", &format!("look={looks}")])?;
            Ok(stored_certificate(cluster)? != ageing.0)
        })?;
        assert_ne!(agreed_certificate(shop, "the renewal")?, ageing.0);
        replicas::ensure_none_restarted(cluster)
    })
}

fn bodies_are_bounded(cluster: &Cluster) -> Result<()> {
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "name": "odd",
        "namespace": "shop",
        "operation": "CREATE",
        "userInfo": {},
        "object": {"spec": {"containers": "not a list"}},
    }})
    .to_string();
    let padded = |length: usize| review.clone() + &" ".repeat(length - review.len());
    let webhook = &webhooks(cluster)?[0];
    assert_eq!(webhook.post("/inject", &padded((4 << 20) + 1))?.status, 413);
    assert_eq!(webhook.post("/inject", "{}")?.status, 400);
    // The API server's largest object gets an answer, and so does a pod that we can't read.
    let answer = webhook.post("/inject", &padded(3 << 20))?;
    let response = &answer.body["response"];
    assert!(response["allowed"] == true && response["patch"].is_null(), "{answer:?}");
    Ok(())
}

/// A certificate and its key, in PEM.
fn certificate(expires: SystemTime) -> Result<(String, String)> {
    let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::new([HOST.to_owned()])?);
    parameters.not_after = expires.into();
    Ok((parameters.self_signed(&key)?.pem(), key.serialize_pem()))
}

fn store(cluster: &Cluster, (certificate, key): &(String, String)) -> Result<()> {
    let patch = json!({"stringData": {"tls.crt": certificate, "ca.crt": certificate, "tls.key": key}}).to_string();
    home(cluster).kubectl(&["patch", "secret", "rampmeter-tls", "--patch", &patch]).map(drop)
}

fn stored_certificate(cluster: &Cluster) -> Result<String> {
    let template = r#"--output=go-template={{index .data "tls.crt" | base64decode}}"#;
    home(cluster).kubectl(&["get", "secret", "rampmeter-tls", template])
}

fn overwrite_bundle(cluster: &Cluster, certificate: &str) -> Result<()> {
    let bundle = BASE64_STANDARD.encode(certificate);
    let hooks = ["inject", "probe"]
        .map(|hook| json!({"name": format!("{hook}.rampmeter.dev"), "clientConfig": {"caBundle": bundle}}));
    let patch = json!({"webhooks": hooks}).to_string();
    cluster.kubectl(&["patch", "mutatingwebhookconfiguration", "rampmeter", "--patch", &patch]).map(drop)
}

/// Waits until both replicas serve the Secret's certificate, the `caBundle` trusts it, and pods are injected.
fn agreed_certificate(shop: Tenant, after: &str) -> Result<String> {
    let began = Instant::now();
    let agreed = wait_for_value(&format!("one good certificate after {after}"), TIMEOUT, || {
        let stored = stored_certificate(shop.cluster)?;
        let served = webhooks(shop.cluster)?.iter().map(Endpoint::certificate).collect::<Result<Vec<_>>>()?;
        Ok((served == vec![CertificateDer::from_pem_slice(stored.as_bytes())?; 2]).then_some(stored))
    })?;
    shop.until_injecting(true)?;
    println!("injecting {:.1?} after {after}", began.elapsed());
    Ok(agreed)
}
