//! Injection as the API server uses it: the patch is applied to the JSON that it was made from.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use proptest::prelude::*;
use rampmeter_api::admission::inject::{Exemption, Habits, Image, Minimums, Surroundings, inject, job_is_exempt};
use rampmeter_api::cluster::node;
use rampmeter_api::names::{LONGER_PROBES, NO_WAITER, PACING, STARTUP_CPU, TICKET, TICKET_DIRECTORY};
use rampmeter_api::pod::{probes, sidecars};
use rampmeter_core::{DEFAULT_MAX_WAIT, Gate, HoldAt, LongerProbes, Ticket};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const ARCH: &str = "kubernetes.io/arch";

#[derive(Default)]
struct Cluster {
    namespace: Option<&'static str>,
    pull_secrets: Vec<String>,
    limit_ranges: Vec<Value>,
    nodes: Vec<Value>,
    min_patience: Option<u64>,
    hold_at: HoldAt,
    can_hold: bool,
    longer_probes: LongerProbes,
    habits: Habits,
}

fn typed<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_value(object.clone()).unwrap()
}

fn first_ticket() -> Ticket {
    Ticket::first(0, DEFAULT_MAX_WAIT)
}

impl Cluster {
    fn admit(&self, pod: &Value) -> Result<Value, Exemption> {
        let (reference, architectures) = ("example.test/rampmeter:1".into(), vec!["amd64".into()]);
        let image = Image { reference, architectures, pull_secrets: self.pull_secrets.clone() };
        let minimums: Vec<_> = self.limit_ranges.iter().map(|range| Minimums::of(&typed(range))).collect();
        let foreign = |object| node::facts(&typed(object), &image.architectures).foreign;
        let around = Surroundings {
            hold_at: self.hold_at,
            namespace: self.namespace.unwrap_or("shop"),
            image: &image,
            minimums: &minimums,
            foreign_nodes: &self.nodes.iter().filter_map(foreign).collect::<Vec<_>>(),
            first_ticket: first_ticket(),
            min_patience: self.min_patience,
            can_hold: self.can_hold,
            longer_probes: self.longer_probes,
            habits: self.habits,
        };
        let mut patched = pod.clone();
        json_patch::patch(&mut patched, &inject(&typed(pod), &around)?).expect("the patch applies");
        Ok(patched)
    }
}

fn admit(pod: &Value) -> Result<Value, Exemption> {
    Cluster::default().admit(pod)
}

/// A minimal pod with `changes` merged in.
fn pod(changes: Value) -> Value {
    let mut pod = json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app"}]}});
    json_patch::merge(&mut pod, &changes);
    pod
}

fn with_spec(spec: Value) -> Value {
    pod(json!({"spec": spec}))
}

fn with_metadata(metadata: Value) -> Value {
    pod(json!({"metadata": metadata}))
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

fn waiter_of(pod: &Value) -> Value {
    admit(pod).unwrap()["spec"]["initContainers"][0].take()
}

fn on_architectures(operator: &str, values: &[&str]) -> Value {
    let terms = json!([{"matchExpressions": [{"key": ARCH, "operator": operator, "values": values}]}]);
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    with_spec(json!({"affinity": {"nodeAffinity": required}}))
}

#[test]
fn the_waiter_reads_the_first_ticket_where_a_token_would_be() {
    let empty_lists = pod(json!({"metadata": {"annotations": {}}, "spec": {"initContainers": [], "volumes": []}}));
    for pod in [pod(json!({})), empty_lists] {
        let pod = admit(&pod).unwrap();
        let (waiter, volume) = (&pod["spec"]["initContainers"][0], &pod["spec"]["volumes"][0]);
        assert_eq!(pod["metadata"]["annotations"][TICKET], first_ticket().to_text());
        assert_eq!(
            volume["downwardAPI"]["items"][0]["fieldRef"]["fieldPath"],
            format!("metadata.annotations['{TICKET}']")
        );
        assert_eq!(
            waiter["volumeMounts"],
            json!([{"name": volume["name"], "mountPath": TICKET_DIRECTORY, "readOnly": true}])
        );
    }
}

#[test]
fn everything_else_is_untouched_also_fields_of_newer_versions() {
    let before = pod(json!({
        "future": 1,
        "metadata": {"annotations": {"note": "kept"}, "future": [2]},
        "spec": {
            "future": {"a": 3},
            "containers": [{"name": "app", "future": 4, "resources": {"future": 5}}],
            "initContainers": [{"name": "migrate", "future": 6}],
            "volumes": [{"name": "data", "futureSource": {}}],
        },
    }));
    let mut after = admit(&before).unwrap();
    assert_eq!(after["spec"]["initContainers"].as_array_mut().unwrap().pop().unwrap()["name"], "rampmeter");
    assert_eq!(after["spec"]["volumes"].as_array_mut().unwrap().pop().unwrap()["name"], "rampmeter-ticket");
    after["metadata"]["annotations"].as_object_mut().unwrap().remove(TICKET).unwrap();
    assert_eq!(after, before);
}

#[test]
fn a_second_call_changes_nothing() {
    let cluster = Cluster { pull_secrets: vec!["ours".into(), "shared".into()], ..Cluster::default() };
    let once = cluster.admit(&with_spec(json!({"imagePullSecrets": [{"name": "shared"}]}))).unwrap();
    assert_eq!(names(&once["spec"]["imagePullSecrets"]), ["shared", "ours"]);
    assert_eq!(cluster.admit(&once).unwrap(), once);
}

#[test]
fn after_another_injector_the_waiter_moves_to_the_end_with_that_ones_edits() {
    let mut pod = admit(&pod(json!({}))).unwrap();
    pod["spec"]["initContainers"][0]["env"] = json!([{"name": "AGENT", "value": "on"}]);
    let edited = pod["spec"]["initContainers"][0].clone();
    pod["spec"]["initContainers"].as_array_mut().unwrap().push(json!({"name": "mesh"}));
    assert_eq!(admit(&pod).unwrap()["spec"]["initContainers"], json!([{"name": "mesh"}, edited]));
}

#[test]
fn a_copied_pod_gets_a_first_ticket_in_place_of_whatever_it_had() {
    let original = admit(&pod(json!({}))).unwrap();
    for annotations in [json!({TICKET: Ticket::manual(None).to_text()}), json!({TICKET: "garbled"}), Value::Null] {
        let mut copy = original.clone();
        json_patch::merge(&mut copy, &json!({"metadata": {"annotations": annotations}}));
        assert_eq!(admit(&copy).unwrap(), original);
    }
}

#[test]
fn each_exemption_is_named() {
    let daemon_set =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1", "controller": true});
    let tiny = json!({"limits": {"memory": "31Mi"}});
    for (pod, exemption) in [
        (with_spec(json!({"containers": []})), Exemption::NoContainer),
        (with_metadata(json!({"labels": {PACING: "disabled"}})), Exemption::OptedOut),
        (with_metadata(json!({"annotations": {PACING: "disabled"}})), Exemption::OptedOut),
        (with_spec(json!({"priority": 2_000_000_000})), Exemption::System),
        (with_metadata(json!({"ownerReferences": [daemon_set]})), Exemption::NodeAgent),
        (with_metadata(json!({"annotations": {"kubernetes.io/config.mirror": "1"}})), Exemption::NodeAgent),
        (with_spec(json!({"os": {"name": "windows"}})), Exemption::ForeignNode),
        (with_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}})), Exemption::ForeignNode),
        (with_spec(json!({"nodeSelector": {ARCH: "arm64"}})), Exemption::ForeignNode),
        (on_architectures("In", &["arm64"]), Exemption::ForeignNode),
        (with_spec(json!({"activeDeadlineSeconds": 60})), Exemption::Deadline),
        (with_spec(json!({"containers": [{"name": "app", "resources": tiny}]})), Exemption::TinyMemory),
        (with_spec(json!({"resources": tiny})), Exemption::TinyMemory),
        (with_metadata(json!({"annotations": {"a": "x".repeat(256 * 1024 - 100)}})), Exemption::AnnotationsFull),
        (with_spec(json!({"containers": [{"name": "rampmeter"}]})), Exemption::NameTaken),
        (with_spec(json!({"initContainers": [{"name": "rampmeter"}]})), Exemption::NameTaken),
        (with_spec(json!({"volumes": [{"name": "rampmeter-ticket"}]})), Exemption::NameTaken),
    ] {
        assert_eq!(admit(&pod).err(), Some(exemption), "{:.300}", pod.to_string());
    }
    let system = Cluster { namespace: Some("kube-system"), ..Cluster::default() };
    assert_eq!(system.admit(&pod(json!({}))), Err(Exemption::System));
}

#[test]
fn a_pod_just_short_of_an_exemption_gets_a_waiter() {
    let limited = |memory| with_spec(json!({"resources": {"limits": {"memory": memory}}}));
    let (important, portable) =
        (with_spec(json!({"priority": 1_000_000_000})), on_architectures("In", &["arm64", "amd64"]));
    for pod in [limited("32Mi"), limited("0"), important, portable] {
        assert!(admit(&pod).is_ok(), "{pod}");
    }
}

#[test]
fn a_job_is_exempt_if_it_has_a_deadline_or_a_failure_policy() {
    let specs = [json!({}), json!({"activeDeadlineSeconds": 60}), json!({"podFailurePolicy": {"rules": []}})];
    assert_eq!(specs.map(|spec| job_is_exempt(&typed::<Job>(&json!({"spec": spec})))), [false, true, true]);
}

#[test]
fn beside_a_foreign_node_only_pods_that_cannot_land_there_get_a_waiter() {
    let gets_waiter = |taint: Option<&str>, pod: Value| {
        let taints: Vec<_> = taint.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        let node = json!({"metadata": {"name": "arm", "labels": {ARCH: "arm64"}}, "spec": {"taints": taints}});
        Cluster { nodes: vec![node], ..Cluster::default() }.admit(&pod).is_ok()
    };
    assert!(!gets_waiter(None, pod(json!({}))));
    assert!(!gets_waiter(None, on_architectures("In", &["arm64", "amd64"])));
    assert!(gets_waiter(None, on_architectures("NotIn", &["arm64"])));
    assert!(gets_waiter(None, with_spec(json!({"nodeSelector": {ARCH: "amd64"}}))));
    assert!(gets_waiter(None, with_spec(json!({"nodeName": "other"}))));

    assert!(gets_waiter(Some("arm"), pod(json!({}))));
    assert!(!gets_waiter(Some("arm"), with_spec(json!({"tolerations": [{"key": "arm"}]}))));
    assert!(!gets_waiter(Some("arm"), with_spec(json!({"nodeName": "arm"}))));
    assert!(!gets_waiter(Some("node.kubernetes.io/not-ready"), pod(json!({}))));
}

#[test]
fn the_waiter_asks_for_what_the_app_does_but_no_more_than_it_must() {
    let resources =
        json!({"requests": {"cpu": "5m", "memory": "1Gi"}, "limits": {"memory": "1Gi", "example.test/gpu": "1"}});
    let pod = with_spec(json!({"containers": [{"name": "app", "resources": resources}]}));
    let expected = |memory| json!({"requests": {"cpu": "5m", "memory": memory}, "limits": {"memory": memory, "example.test/gpu": "0"}});
    assert_eq!(waiter_of(&pod)["resources"], expected("32Mi"));

    let at_least = |kind, memory| json!({"spec": {"limits": [{"type": kind, "min": {"memory": memory}}]}});
    let limit_ranges = vec![at_least("Container", "100M"), at_least("Container", "64Mi"), at_least("Pod", "512Mi")];
    let pod = Cluster { limit_ranges, ..Cluster::default() }.admit(&pod).unwrap();
    assert_eq!(pod["spec"]["initContainers"][0]["resources"], expected("100M"));
}

#[test]
fn the_waiter_takes_an_assigned_uid_but_never_root() {
    let user = |of_pod: Option<i64>, of_app: Option<i64>| {
        let app = json!({"name": "app", "securityContext": {"runAsUser": of_app}});
        let pod = with_spec(json!({"securityContext": {"runAsUser": of_pod}, "containers": [app]}));
        waiter_of(&pod)["securityContext"]["runAsUser"].take()
    };
    assert_eq!(user(None, Some(1_000_680_000)), 1_000_680_000);
    assert_eq!(user(Some(1000), Some(0)), 1000);
    assert_eq!(user(Some(0), None), 65532);
    assert_eq!(user(None, None), 65532);
}

#[test]
fn on_openshift_the_waiter_has_a_seccomp_profile_only_if_the_app_has() {
    let profile = |annotations: Value, of_app: Value| {
        let app = json!({"name": "app", "securityContext": {"seccompProfile": of_app}});
        let pod = pod(json!({"metadata": {"annotations": annotations}, "spec": {"containers": [app]}}));
        waiter_of(&pod)["securityContext"]["seccompProfile"].take()
    };
    let default = json!({"type": "RuntimeDefault"});
    assert_eq!(profile(json!({}), Value::Null), default);
    assert_eq!(profile(json!({"openshift.io/scc": "anyuid"}), Value::Null), Value::Null);
    assert_eq!(profile(json!({"openshift.io/scc": "restricted-v2"}), default.clone()), default);
}

#[test]
fn the_waiter_is_blind_under_any_runtime_that_may_be_a_sandbox() {
    let arguments = |class: Option<&str>| waiter_of(&with_spec(json!({"runtimeClassName": class})))["args"].take();
    for class in [None, Some("runc"), Some("nvidia")] {
        assert_eq!(arguments(class), json!(["wait"]));
    }
    for class in ["kata-qemu", "gvisor", "unheard-of"] {
        assert_eq!(arguments(Some(class)), json!(["wait", "--blind"]));
    }
}

fn probed(tries: u32) -> Value {
    let app = json!({"name": "app", "startupProbe": {"periodSeconds": 10, "failureThreshold": tries, "newer": 1}});
    with_spec(json!({"containers": [app]}))
}

fn annotated(mut pod: Value, key: &str, text: &str) -> Value {
    pod["metadata"]["annotations"][key] = text.into();
    pod
}

fn tries(pod: &Value) -> u64 {
    pod["spec"]["containers"][0]["startupProbe"]["failureThreshold"].as_u64().unwrap()
}

fn facts(pod: &Value) -> rampmeter_core::Pod {
    rampmeter_api::facts::of_pod(&typed(pod), jiff::Timestamp::UNIX_EPOCH).unwrap()
}

#[test]
fn every_probe_that_can_kill_is_lengthened_once_and_nothing_else_is_touched() {
    let probe = |delay, period, tries| json!({"exec": {"command": ["up"]}, "newer": 1, "initialDelaySeconds": delay, "periodSeconds": period, "failureThreshold": tries});
    let apps = json!([
        {"name": "short", "startupProbe": probe(10, 7, 2), "livenessProbe": probe(0, 1, 1)},
        {"name": "legacy", "livenessProbe": probe(30, 10, 3), "readinessProbe": probe(0, 1, 1)},
        {"name": "patient", "startupProbe": probe(0, 7, 100)},
        {"name": "never-killed", "readinessProbe": probe(0, 1, 1)},
    ]);
    let inits = ["proxy", "migrate", "agent"].map(init);
    let patched = admit(&with_spec(json!({"containers": apps, "initContainers": inits}))).unwrap();
    let mut expected = apps;
    expected[0]["startupProbe"] = probe(10, 7, 11);
    expected[1]["livenessProbe"] = probe(180, 10, 3);
    expected[2]["startupProbe"] = probe(0, 7, 142);
    assert_eq!(patched["spec"]["containers"], expected);
    let (inits, notes) = (&patched["spec"]["initContainers"], &patched["metadata"]["annotations"]);
    assert_eq!(inits[0]["startupProbe"], json!({"failureThreshold": 9}));
    assert_eq!(inits[3]["livenessProbe"], json!({"initialDelaySeconds": 60}));
    assert_eq!(notes["probes.rampmeter.dev/short"], "failureThreshold 2 to 11");
    assert_eq!(notes["probes.rampmeter.dev/agent"], "initialDelaySeconds 0 to 60");
    assert_eq!(admit(&patched).unwrap(), patched);
    let patience = facts(&patched).patience;
    assert_eq!((patience.own, patience.kills_after), (Some(17_000), Some(80_000)));
}

#[test]
fn the_annotation_outranks_the_profile_which_outranks_the_chart_and_min_patience_holds_throughout() {
    let tries_with = |longer_probes, relies_on_kill, min_patience, note: Option<&str>| {
        let habits = Habits { relies_on_kill, is_cheap: false };
        let pod = note.map_or(probed(3), |text| annotated(probed(3), LONGER_PROBES, text));
        tries(&Cluster { longer_probes, habits, min_patience, ..Cluster::default() }.admit(&pod).unwrap())
    };
    let by = LongerProbes::By(20_000);
    let notes = [None, Some("auto"), Some("off"), Some("10m"), Some("soon"), Some("0s"), Some("25h")];
    assert_eq!(notes.map(|note| tries_with(by, false, None, note)), [5, 9, 3, 63, 5, 5, 5]);
    assert_eq!(notes.map(|note| tries_with(by, true, None, note)), [3, 9, 3, 63, 3, 3, 3]);
    assert_eq!(notes.map(|note| tries_with(by, true, Some(100_000), note)), [11, 11, 11, 63, 11, 11, 11]);
}

#[test]
fn a_gated_pod_gets_only_its_min_patience() {
    let gated = |min_patience| Cluster { hold_at: HoldAt::Scheduling, min_patience, ..Cluster::default() };
    let pod = annotated(probed(3), LONGER_PROBES, "10m");
    assert_eq!([None, Some(50_000)].map(|least| tries(&gated(least).admit(&pod).unwrap())), [3, 6]);
}

#[test]
fn a_copy_starts_from_what_its_owner_wrote_or_has_edited_since() {
    let mut copy = admit(&probed(3)).unwrap();
    let off = admit(&annotated(copy.clone(), LONGER_PROBES, "off")).unwrap();
    assert_eq!((tries(&off), &off["metadata"]["annotations"]["probes.rampmeter.dev/app"]), (3, &Value::Null));
    copy["spec"]["containers"][0]["startupProbe"]["failureThreshold"] = 2.into();
    assert_eq!(tries(&admit(&copy).unwrap()), 8);
}

#[test]
fn a_cheap_start_gets_no_waiter_unless_something_calls_for_one() {
    let cheap = || Cluster { habits: Habits { is_cheap: true, relies_on_kill: false }, ..Cluster::default() };
    let pod = cheap().admit(&annotated(probed(3), TICKET, "copied")).unwrap();
    assert!(pod["spec"]["initContainers"].is_null() && pod["spec"]["volumes"].is_null() && tries(&pod) == 9);
    let seen = facts(&pod);
    assert!(seen.is_cheap && seen.is_paced() && seen.gate == Gate::None && rampmeter_api::pod::is_paced(&typed(&pod)));
    assert_eq!(cheap().admit(&pod).unwrap(), pod);
    assert!(facts(&cheap().admit(&annotated(probed(3), STARTUP_CPU, "900ms")).unwrap()).is_cheap);

    for (cluster, pod) in [
        (Cluster::default(), pod),
        (Cluster { can_hold: true, ..cheap() }, probed(3)),
        (Cluster { longer_probes: LongerProbes::Off, ..cheap() }, probed(3)),
        (Cluster { habits: Habits { is_cheap: true, relies_on_kill: true }, ..cheap() }, probed(3)),
        (cheap(), annotated(probed(3), STARTUP_CPU, "1s")),
        (cheap(), admit(&probed(3)).unwrap()),
    ] {
        let pod = cluster.admit(&pod).unwrap();
        assert!(facts(&pod).has_waiter && pod["metadata"]["annotations"][NO_WAITER].is_null(), "{pod}");
    }
    let gated = facts(&Cluster { hold_at: HoldAt::Scheduling, ..cheap() }.admit(&probed(3)).unwrap());
    assert!(!gated.is_cheap && gated.gate != Gate::None);
}

fn probe_number() -> impl Strategy<Value = i32> {
    prop_oneof![8 => 1..40, 3 => 1..400, 1 => i32::MAX - 100..=i32::MAX]
}

proptest! {
    #[test]
    fn auto_adds_one_to_five_minutes_and_undo_takes_it_back(
        kind in prop::sample::select(&["startupProbe", "livenessProbe"][..]),
        (delay, period, failures) in (probe_number(), probe_number(), probe_number()),
    ) {
        let probe = json!({"initialDelaySeconds": delay, "periodSeconds": period, "failureThreshold": failures});
        let before = with_spec(json!({"containers": [{"name": "app", kind: probe}]}));
        let after = admit(&before).unwrap();
        let (own, now) = (facts(&before).patience.kills_after.unwrap(), facts(&after).patience);
        prop_assert_eq!(now.own, Some(own));
        let added = now.kills_after.unwrap() - own;
        if delay.max(period).max(failures) < 400 {
            let most = if kind == "startupProbe" { 300.max(period as u64) } else { 300 };
            prop_assert!((60_000..=most * 1000).contains(&added), "{added}");
        }
        prop_assert_eq!(&admit(&after).unwrap(), &after);
        let mut undone: Pod = typed(&after);
        probes::undo(&mut undone);
        prop_assert_eq!(&json!(undone)["spec"]["containers"], &before["spec"]["containers"]);
    }

    #[test]
    fn a_forged_record_leaves_a_valid_probe_that_is_no_longer_than_without_it(
        record in "(failureThreshold|initialDelaySeconds|periodSeconds|) (-1|0|1|3|7|4294967297|x|) to (3|7|-3|)|.{0,20}",
    ) {
        let pod = admit(&annotated(probed(3), "probes.rampmeter.dev/app", &record)).unwrap();
        prop_assert_eq!(tries(&pod), if record == "failureThreshold 1 to 3" { 7 } else { 9 });
    }
}

#[test]
fn a_gate_takes_the_waiters_place_and_leaves_other_gates() {
    let cluster = Cluster { hold_at: HoldAt::Scheduling, ..Cluster::default() };
    let windows = pod(json!({"spec": {"os": {"name": "windows"}, "schedulingGates": [{"name": "theirs"}]}}));
    let gated = cluster.admit(&windows).unwrap();
    assert_eq!(gated["spec"]["schedulingGates"], json!([{"name": "theirs"}, {"name": "rampmeter.dev/start"}]));
    assert!(gated["spec"]["initContainers"].is_null() && gated["spec"]["volumes"].is_null());
    assert_eq!((cluster.admit(&gated).unwrap(), admit(&gated).unwrap()), (gated.clone(), gated.clone()));

    let mut bound = gated;
    bound["spec"]["nodeName"] = "a".into();
    assert_eq!(cluster.admit(&bound).unwrap()["spec"]["schedulingGates"], json!([{"name": "theirs"}]));
    assert_eq!(cluster.admit(&pod(json!({"spec": {"nodeName": "a"}}))), Err(Exemption::HasNode));
    let daemon = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u", "controller": true}]);
    assert_eq!(cluster.admit(&pod(json!({"metadata": {"ownerReferences": daemon}}))), Err(Exemption::NodeAgent));
}

/// `proxy` and `agent` are sidecars that their probes can kill, and `logs` is one that they can't.
fn init(name: &str) -> Value {
    match name {
        "proxy" => json!({"name": name, "restartPolicy": "Always", "startupProbe": {}}),
        "agent" => json!({"name": name, "restartPolicy": "Always", "livenessProbe": {}}),
        "logs" => json!({"name": name, "restartPolicy": "Always", "readinessProbe": {}}),
        _ => json!({"name": name}),
    }
}

#[test]
fn the_waiter_goes_behind_plain_init_containers_and_ahead_of_sidecars_that_can_be_killed() {
    for (order, unpaced) in [
        (&["rampmeter", "proxy"][..], &[][..]),
        (&["logs", "rampmeter"], &[]),
        (&["migrate", "logs", "rampmeter", "agent", "proxy"], &[]),
        (&["rampmeter", "proxy", "logs"], &[]),
        (&["proxy", "logs", "migrate", "rampmeter"], &["proxy"]),
        (&["agent", "migrate", "rampmeter", "proxy"], &["agent"]),
    ] {
        let own: Vec<_> = order.iter().copied().filter(|&name| name != "rampmeter").map(init).collect();
        let before = with_spec(json!({"initContainers": own}));
        let after = admit(&before).unwrap();
        assert_eq!(names(&after["spec"]["initContainers"]), order);
        assert_eq!(sidecars::unpaced(&typed(&after)), unpaced);
        assert!(sidecars::unpaced(&typed(&before)).is_empty());

        // Wherever another injector or an earlier release has left it.
        for place in 0..order.len() {
            let mut moved = after.clone();
            let inits = moved["spec"]["initContainers"].as_array_mut().unwrap();
            let waiter = inits.remove(order.iter().position(|&name| name == "rampmeter").unwrap());
            inits.insert(place, waiter);
            assert_eq!(admit(&moved).unwrap(), after, "from {place}");
        }
    }
}
