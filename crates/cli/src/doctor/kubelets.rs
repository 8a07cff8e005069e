//! Whether kubelets are being read. Only the leader can tell, from where it runs, and it says so on its Lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use rampmeter_api::cluster::kubelet::{Cause, Failing, Reads};
use rampmeter_api::names::{INSTALLATION, KUBELET_READER};

use super::finding::{Check, Finding, Read, Unread};
use super::survey::Survey;
use crate::output::count;

const LOSS: &str = "Pacing stays safe, but starts are known only by loose upper bounds from wall time, so wakes \
                    are slower. Tails are learned only where the cluster serves metrics.k8s.io.";

pub async fn check(client: &Client, survey: &Survey) -> Read<Vec<Finding>> {
    let leases = Api::<Lease>::namespaced(client.clone(), &survey.installation.as_ref()?.namespace);
    let lease = leases.get_opt(INSTALLATION).await.map_err(|error| Unread::of("get rampmeter's Lease", error))?;
    Ok(judge(lease.as_ref().and_then(Reads::of)))
}

fn judge(reads: Option<Reads>) -> Vec<Finding> {
    let Some(reads) = reads else {
        return vec![Check::Kubelets.skipped("No leader has said whether it can read kubelets.")];
    };
    if reads.switched_off {
        let message = format!("Reading kubelets is switched off. {LOSS}");
        return vec![Check::Kubelets.warning(message, "Set the chart's kubelet.read to true.")];
    }
    let tried = reads.failing.values().fold(reads.read, |sum, failing| sum.saturating_add(failing.nodes));
    if tried == 0 {
        return vec![Check::Kubelets.skipped("The leader has not tried a kubelet yet.")];
    }
    let warnings = reads.failing.iter().map(|(&cause, failing)| warning(cause, failing, tried)).collect();
    Check::Kubelets.ok_if_none(warnings, format!("Kubelets are being read: {} tried so far.", count(tried, "node")))
}

fn warning(cause: Cause, Failing { nodes, node, error }: &Failing, tried: usize) -> Finding {
    let (what, remedy) = match cause {
        Cause::NoToken => (
            "the API server gives no token to read with",
            format!(
                "Run `helm upgrade` to bring back the ServiceAccount {KUBELET_READER} and the right to its tokens."
            ),
        ),
        Cause::Unreachable => (
            "the kubelet is unreachable",
            "Let the controller's pods through firewalls and network policies to the kubelet's port.".into(),
        ),
        Cause::Certificate => (
            "the kubelet's certificate fails verification",
            "Have the cluster's CA sign it for the node's address (serverTLSBootstrap), or give its CA in the chart's \
             kubelet.caBundle. To read self-signed kubelets unverified, upgrade with \
             `--set kubelet.verifyCertificate=false`."
                .into(),
        ),
        Cause::Refused => (
            "the kubelet refused the token",
            format!(
                "Run `helm upgrade` to bring back the ClusterRole {KUBELET_READER} and its binding, and check that the \
                 kubelet has authentication.webhook.enabled."
            ),
        ),
        Cause::BadAnswer => ("the kubelet's answer can't be used", "See the kubelet's log on that node.".into()),
    };
    let tried = count(tried, "node");
    Check::Kubelets.warning(format!("On {nodes} of {tried} tried, {what} ({node}: {error}). {LOSS}"), remedy)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::from;

    #[test]
    fn each_cause_is_a_warning_that_says_what_is_lost() {
        let failing = |cause: &str| json!({"read": 1, "failing": {cause: {"nodes": 2, "node": "a", "error": "no"}}});
        for (reads, level, words) in [
            (json!(null), Level::Skipped, "No leader"),
            (json!({}), Level::Skipped, "not tried"),
            (json!({"read": 3}), Level::Ok, "3 nodes"),
            (json!({"switchedOff": true}), Level::Warning, "switched off"),
            (failing("noToken"), Level::Warning, "no token"),
            (failing("unreachable"), Level::Warning, "On 2 of 3 nodes tried, the kubelet is unreachable (a: no)"),
            (failing("certificate"), Level::Warning, "certificate"),
            (failing("refused"), Level::Warning, "refused"),
            (failing("badAnswer"), Level::Warning, "answer"),
        ] {
            let [finding] = &judge(from(reads))[..] else { panic!("not one finding for {words}") };
            assert!(finding.level == level && finding.message.contains(words), "{finding:?}");
            assert_eq!(finding.message.contains(LOSS), level == Level::Warning);
        }
    }
}
