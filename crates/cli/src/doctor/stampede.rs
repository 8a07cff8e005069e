//! Nodes on which starts are killing each other now. A container that restarts in place is not held, so the way out
//! is to replace its pod.

use std::collections::{BTreeMap, BTreeSet};

use rampmeter_api::eviction::rescue::words;
use rampmeter_core::rescue::{Case, Consent, Finding as Verdict, Node, Obstacle, is_stampede};

use super::command::Command;
use super::finding::{Check, Finding, Object, Read, Unread};
use super::survey::Survey;
use super::{namespaces, starts};
use crate::output::{count, full_name, some_of};

/// If nothing has been killed yet, we warn only of this many unpaced starts or more, which together want `OVERLOAD`
/// times the node's CPU.
const CROWD: usize = 5;
const OVERLOAD: f64 = 4.0;
/// `rescue` itself asks about local data, and knows more of a pod that was paced before.
const CONSENT: Consent = Consent { local_data: true, stateful_sets: true, again: true };

pub fn check(survey: &Survey) -> Read<Vec<Finding>> {
    survey.other_pods.as_ref()?;
    let nodes = starts::by_node(survey)?;
    let findings =
        nodes.iter().filter_map(|(name, node)| Some(judge(survey, name, node)?.about(Object::global("Node", name))));
    Ok(Check::Stampede.ok_if_none(findings.collect(), "No node is stampeding."))
}

fn judge(survey: &Survey, name: &str, node: &Node) -> Option<Finding> {
    let now = survey.now.as_second();
    let mut cases = node.cases(now);
    if is_stampede(&cases) {
        cases.retain(|case| case.needs_replacing(CONSENT));
        let killed = count(cases.iter().filter(|case| case.finding != Verdict::Doomed).count(), "pod");
        let message = format!("{killed} are being killed by their probes while starts share the CPU.");
        let (remedy, commands) = way_out(survey, name, &cases);
        return Some(Finding { commands, ..Check::Stampede.fault_if(node.cores.is_some(), message, remedy) });
    }
    let unpaced: Vec<_> = node.at_risk(now).map(|(pod, ..)| pod.cores(f64::INFINITY)).collect();
    (unpaced.len() >= CROWD && unpaced.iter().sum::<f64>() >= OVERLOAD * node.cores?).then(|| {
        let message = format!("{} unpaced pods are starting at once, and may miss their probes.", unpaced.len());
        Check::Stampede.warning(message, "Run this again in a minute. If they are being killed, it gives the way out.")
    })
}

fn way_out(survey: &Survey, node: &str, cases: &[Case]) -> (String, Vec<Command>) {
    let (mut namespaces, mut left_alone) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for case in cases {
        match case.obstacle(CONSENT) {
            None | Some(Obstacle::Ready) => drop(namespaces.insert(&*case.pod.id.namespace)),
            Some(obstacle) => left_alone.entry(words::obstacle(obstacle)).or_default().push(full_name(&case.pod.id)),
        }
    }
    let left_alone = left_alone.iter();
    let mut sentences: Vec<_> = left_alone
        .map(|((cause, remedy), pods)| format!("Replacing {} is no way out, because {cause}. {remedy}", some_of(pods)))
        .collect();
    let mut commands = Vec::new();
    if !namespaces.is_empty() {
        let first = match survey.installation {
            Err(Unread::NotInstalled) => "Install rampmeter",
            _ => "Put right any fault above",
        };
        sentences.push(format!("Restarts in place are not held. {first}, then have the pods replaced in turn:"));
        commands.extend(survey.is_paused().then(|| Command::rampmeter("resume")));
        let unpaced = namespaces.iter().filter(|namespace| !namespaces::is_paced(survey, namespace));
        commands.extend(unpaced.map(|namespace| namespaces::enable(namespace)));
        commands.push(Command::rampmeter("rescue").with(["--node", node]));
    }
    (sentences.join(" "), commands)
}

#[cfg(test)]
mod tests {
    use rampmeter_api::pod::sidecars::REMEDY;
    use serde_json::{Value, json};

    use super::*;
    use crate::doctor::finding::Level;
    use crate::doctor::fixtures::{ago, killed_pod, killed_sidecar, levels, nodes, with_pods};

    #[test]
    fn kills_are_a_stampede_only_if_the_starts_overlapped_and_lacked_cpu() {
        let herd =
            |gap: i64| with_pods([0, 1, 2].map(|index| killed_pod("shop", &format!("web-{index}"), index * gap)));
        assert_eq!(levels(check(&herd(2))), [Level::Fault]);
        assert_eq!(levels(check(&herd(60))), [Level::Ok]);
        assert_eq!(levels(check(&Survey { nodes: nodes("16"), ..herd(2) })), [Level::Ok]);
        assert_eq!(
            levels(check(&Survey { nodes: Err(Unread::Forbidden("list nodes".into())), ..herd(2) })),
            [Level::Warning]
        );
    }

    #[test]
    fn the_commands_switch_pacing_on_before_the_rescue() {
        let mut pods =
            [("shop", "a"), ("shop", "b"), ("bank", "c"), ("kube-system", "dns"), ("shop", "bare"), ("shop", "job")]
                .map(|(namespace, name)| killed_pod(namespace, name, 10));
        pods[3]["spec"]["initContainers"] = json!([]);
        pods[4]["metadata"]["ownerReferences"] = json!([]);
        pods[5]["metadata"]["ownerReferences"][0]["kind"] = "Job".into();
        let mut survey = with_pods(pods);
        survey.installation.as_mut().unwrap().is_paused = true;
        let finding = check(&survey).unwrap().remove(0);
        let commands = [
            "rampmeter resume",
            "kubectl label --overwrite namespace bank rampmeter.dev/pacing=enabled",
            "rampmeter rescue --node node",
        ];
        assert_eq!(finding.commands.iter().map(|command| command.line(&[])).collect::<Vec<_>>(), commands);
        let remedy = finding.remedy.unwrap();
        assert!(["kube-system/dns", "shop/bare", "shop/job"].iter().all(|pod| remedy.contains(pod)), "{remedy}");
    }

    #[test]
    fn sidecars_that_kill_each_other_are_a_stampede_and_are_replaced_only_if_that_paces_them() {
        let finding =
            |inits: &[&str]| check(&with_pods(["a", "b"].map(|name| killed_sidecar(name, inits)))).unwrap().remove(0);
        for inits in [&["proxy"][..], &["proxy", "rampmeter"], &["migrate", "rampmeter", "proxy"]] {
            let finding = finding(inits);
            assert_eq!(finding.level, Level::Fault);
            assert_eq!(finding.commands[0].line(&[]), "rampmeter rescue --node node");
        }
        let finding = finding(&["proxy", "migrate", "rampmeter"]);
        assert_eq!((finding.level, finding.commands.len()), (Level::Fault, 0));
        assert!(finding.remedy.unwrap().ends_with(REMEDY));
    }

    fn on_its_first_start(name: &str, is_paced: bool) -> Value {
        let mut pod = killed_pod("shop", name, 0);
        pod["status"]["containerStatuses"] = json!([{"name": "app", "state": {"running": {"startedAt": ago(5)}}}]);
        if !is_paced {
            pod["spec"]["initContainers"] = json!([]);
        }
        pod
    }

    #[test]
    fn a_crowd_that_is_not_paced_is_a_warning_before_any_kill() {
        let crowd = |is_paced| {
            levels(check(&with_pods((0..6).map(|number| on_its_first_start(&number.to_string(), is_paced)))))
        };
        assert_eq!((crowd(false), crowd(true)), (vec![Level::Warning], vec![Level::Ok]));
    }
}
