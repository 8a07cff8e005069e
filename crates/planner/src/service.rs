//! A workload as the model runs it: what its start takes, its probes, and how rampmeter would see it.

use k8s_openapi::api::core::v1::{self, Pod, PodSpec};
use rampmeter_api::inject::{Habits, Image, Surroundings, inject, patched};
use rampmeter_api::owner::Owner;
use rampmeter_api::profile::Version;
use rampmeter_api::{boost, cheap, patience, pod, slow, steer};
use rampmeter_core::{self as core, Cost, DEFAULT_MAX_WAIT, Millis, Profile, Terms};
use rampmeter_sim::{self as sim, Probe, Probes, Start};
use serde::Serialize;

use crate::placement::anti_affinity_terms;
use crate::{Assumptions, Inventory, Workload};

/// Where a start's cost comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Annotation,
    Profile,
    Guess,
    Flag,
    /// The kubelet's counter of a running pod, which also holds what it has used since its start.
    Counters,
    /// The time that a running pod took to turn Ready.
    History,
}

impl Source {
    pub fn words(self) -> &'static str {
        match self {
            Self::Annotation => "its annotation",
            Self::Profile => "its StartProfile",
            Self::Guess => "a guess",
            Self::Flag => "--startup-cpu",
            Self::Counters => "a running pod's CPU counter (at most)",
            Self::History => "a running pod's time to Ready (at most)",
        }
    }
}

fn probes(pod: &Pod) -> Probes {
    let app = slow::container(pod);
    let probe = |pick: fn(&v1::Container) -> &Option<v1::Probe>| {
        let probe = pick(app?).as_ref()?;
        let schedule = patience::schedule(probe);
        Some(Probe { delay: schedule.delay, period: schedule.period, failures: patience::failures(probe) })
    };
    Probes {
        startup: probe(|app| &app.startup_probe),
        liveness: probe(|app| &app.liveness_probe),
        readiness: probe(|app| &app.readiness_probe),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Service {
    pub name: String,
    pub title: String,
    pub start: Start,
    pub source: Source,
    /// The CPU that it uses for good once it has started.
    pub serves_millicores: u64,
    pub probes: Probes,
    /// As admission lengthens them.
    pub paced_probes: Probes,
    pub boost: Lent,
    /// What `boost: {}` would do for it, where its probes kill it under its own limit.
    pub possible_boost: Lent,
    pub progress_deadline: Option<Millis>,
    /// By when a Job's pod must be done.
    pub deadline: Option<Millis>,
    pub terms: Terms,
    /// As the controller would see a replica, once the webhook has been at it.
    pub pod: core::Pod,
    pub is_ordered: bool,
    /// Kept only where a policy steers its pods.
    pub steered_spec: Option<Box<PodSpec>>,
}

fn habits(pod: &Pod, namespace: &str, inventory: &Inventory) -> Option<Habits> {
    let owner = Owner::of(pod)?.key(namespace);
    let learned = inventory.profiles.get(&owner)?;
    Some(Habits::of(&learned.profile).in_version(Version::of(pod)?.key(owner) == learned.workload))
}

fn injected(pod: &Pod, namespace: &str, terms: &Terms, inventory: &Inventory) -> Option<Pod> {
    let image = Image {
        reference: "rampmeter".into(),
        architectures: vec!["amd64".into(), "arm64".into()],
        pull_secrets: vec![],
    };
    let around = Surroundings {
        namespace,
        image: &image,
        minimums: &[],
        foreign_nodes: &[],
        first_ticket: terms.first_ticket(0, DEFAULT_MAX_WAIT),
        min_patience: terms.min_patience(),
        hold_at: terms.hold_at(),
        can_hold: terms.can_hold(),
        longer_probes: inventory.longer_probes,
        habits: habits(pod, namespace, inventory).unwrap_or_default(),
    };
    patched(pod, &inject(pod, &around).ok()?)
}

/// What a boost does for a pod.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lent {
    /// Its CPU limit with the boost, where that is higher than its own.
    pub millicores: Option<u64>,
    pub withheld: Option<boost::Withheld>,
}

impl Lent {
    fn of(pod: &Pod, terms: &Terms, inventory: &Inventory) -> Self {
        let limit = |pod: &Pod| slow::share(pod)?.limit_millicores;
        if terms.boost().is_none() || limit(pod).is_none() {
            return Self::default();
        }
        let mut boosted = pod.clone();
        boost::lend(
            &mut boosted,
            terms,
            &inventory.boost_surroundings(pod.metadata.namespace.as_deref().unwrap_or_default()),
        );
        Self {
            millicores: limit(&boosted).filter(|&raised| Some(raised) > limit(pod)),
            withheld: boost::withheld(&boosted),
        }
    }
}

impl Service {
    pub fn of(
        workload: &Workload,
        inventory: &Inventory,
        namespace: &core::Labels,
        assumed: &Assumptions,
    ) -> Option<Self> {
        let mut plain = Pod { status: None, ..workload.pod.clone() };
        // The model runs no sidecar, so their probes would count for the whole of the app's start.
        for init in plain.spec.iter_mut().flat_map(|spec| spec.init_containers.iter_mut().flatten()) {
            (init.startup_probe, init.liveness_probe) = (None, None);
        }
        // A live pod has longer probes, and may be boosted just now.
        rampmeter_api::probes::undo(&mut plain);
        cheap::undo(&mut plain);
        boost::undo(&mut plain);
        let terms =
            Terms::of(&inventory.policies, namespace, plain.metadata.labels.as_ref().unwrap_or(&core::Labels::new()));
        let paced = injected(&plain, &workload.namespace, &terms, inventory).filter(|_| !workload.is_exempt);
        let mut facts = pod::facts(paced.as_ref().unwrap_or(&plain), jiff::Timestamp::UNIX_EPOCH)?;
        let profile = facts.owner.and_then(|owner| Some(&inventory.profiles.get(&owner)?.profile));
        let (learned, tail) = (profile.and_then(Profile::cost), profile.and_then(Profile::tail));
        let declared = facts.declared_cost.or(workload.misplaced_cost);
        let declared = declared.filter(|&cpu| Cost::rank(Some(cpu), learned).source == core::Source::Declared);
        // A loose upper bound says nothing unless it is below the guess.
        let observed = workload.observed.filter(|own| !own.is_masked || own.start.cpu < assumed.startup_cpu);
        let (start, source) = match (declared, learned) {
            _ if let Some(cpu) = workload.stated_cost => (Start::of_one_thread(cpu), Source::Flag),
            (Some(cpu), _) => (Start::of_one_thread(cpu), Source::Annotation),
            (None, Some(cost)) => {
                let millicores = (cost.cores_on(facts.share, f64::INFINITY).max(1.0) * 1000.0) as u64;
                let tail = tail.map_or(0, |tail| tail.cpu);
                (Start { cpu: cost.expected as Millis, wait: cost.wait as Millis, millicores, tail }, Source::Profile)
            }
            (None, None) => observed
                .map_or((Start::of_one_thread(assumed.startup_cpu), Source::Guess), |own| (own.start, own.source)),
        };
        facts.declared_cost = facts.declared_cost.filter(|_| !assumed.hides_costs);
        // The model runs no init container but ours.
        (facts.waiter_is_first, facts.is_deleted) = (true, false);
        let is_steered = paced.is_some()
            && terms.steers()
            && steer::may_steer(workload.spec())
            && anti_affinity_terms(workload.spec()).is_empty();
        let own_deadline =
            workload.spec().active_deadline_seconds.map(|seconds| seconds.unsigned_abs().saturating_mul(1000));
        let lent = |terms: &Terms| paced.as_ref().map(|pod| Lent::of(pod, terms, inventory)).unwrap_or_default();
        let alone = start.time_on(facts.share.limit_millicores.unwrap_or(u64::MAX).max(10));
        let paced_probes = probes(paced.as_ref().unwrap_or(&plain));
        let is_too_slow = paced_probes.patience().is_some_and(|patience| patience < alone);
        Some(Self {
            boost: lent(&terms),
            possible_boost: if is_too_slow { lent(&Terms::boosting()) } else { Lent::default() },
            progress_deadline: workload.progress_deadline,
            deadline: workload
                .job_deadline
                .into_iter()
                .chain(own_deadline)
                .min()
                .filter(|_| workload.kind.runs_to_its_end()),
            steered_spec: is_steered.then(|| workload.spec().clone().into()),
            name: workload.name.clone(),
            title: workload.title(),
            start,
            source,
            serves_millicores: 0,
            probes: probes(&plain),
            paced_probes,
            terms,
            pod: facts,
            is_ordered: workload.is_ordered && workload.awake_replicas > 1,
        })
    }

    pub fn simulated(&self) -> sim::Service {
        let Self { start, serves_millicores, probes, paced_probes, is_ordered, .. } = *self;
        let (terms, pod) = (self.terms.clone(), self.pod.clone());
        let boosted_millicores = self.boost.millicores;
        sim::Service {
            start,
            serves_millicores,
            pull: 0,
            probes,
            paced_probes,
            boosted_millicores,
            terms,
            pod,
            is_ordered,
        }
    }

    /// The cores that its start can use under its own limit.
    pub fn millicores(&self) -> u64 {
        self.millicores_with(Lent::default())
    }

    pub fn millicores_with(&self, boost: Lent) -> u64 {
        boost.millicores.or(self.pod.share.limit_millicores).unwrap_or(u64::MAX).min(self.start.millicores).max(10)
    }
}
