//! A workload as the model runs it: what its start takes, its probes, and how rampmeter would see it.

use k8s_openapi::api::core::v1::{self, Pod, PodSpec};
use rampmeter_api::admission::inject::{Exemption, Habits, Image, Surroundings, inject, patched};
use rampmeter_api::admission::{boost, cheap, steer};
use rampmeter_api::crd::profile::Version;
use rampmeter_api::facts;
use rampmeter_api::names::usual_architectures;
use rampmeter_api::pod::workload::Owner;
use rampmeter_api::pod::{probes, slow};
use rampmeter_core::{self as core, Cost, DEFAULT_MAX_WAIT, Millis, Share, Terms};
use rampmeter_sim::{self as sim, Probe, Probes, Start};

use crate::cost::Estimate;
use crate::source::Source;
use crate::{Assumptions, Inventory, Workload, placement};

fn probes(pod: &Pod) -> Probes {
    let app = slow::container(pod);
    let probe = |pick: fn(&v1::Container) -> &Option<v1::Probe>| {
        let probe = pick(app?).as_ref()?;
        let schedule = probes::schedule(probe);
        Some(Probe { delay: schedule.delay, period: schedule.period, failures: probes::failures(probe) })
    };
    Probes {
        startup: probe(|app| &app.startup_probe),
        liveness: probe(|app| &app.liveness_probe),
        readiness: probe(|app| &app.readiness_probe),
    }
}

/// The least patience of the apps that the model doesn't run, unless the owner has said which one does the work.
fn patience_of_others(pod: &Pod) -> Option<Millis> {
    let chosen = slow::container(pod).filter(|own| !slow::is_named(pod, own))?;
    let others = pod.spec.as_ref()?.containers.iter().filter(|own| own.name != chosen.name);
    others.filter_map(probes::kills_after).min().filter(|&own| probes::kills_after(chosen).is_none_or(|its| own < its))
}

#[derive(Clone, Debug)]
pub(crate) struct Service {
    pub name: String,
    pub title: String,
    /// Its namespace is told of.
    pub is_shown: bool,
    pub start: Start,
    /// See [`Estimate`] for these three.
    pub source: Source,
    pub least: Millis,
    pub knows_threads: bool,
    /// The CPU that it uses for good once it has started.
    pub serves_millicores: u64,
    pub probes: Probes,
    /// As admission lengthens them.
    pub paced_probes: Probes,
    /// When another of its containers would be killed, if that one did the work: unpaced, and paced.
    pub patience_of_others: [Option<Millis>; 2],
    /// Why rampmeter never paces it.
    pub exemption: Option<String>,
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
    pub is_movable: bool,
    /// Kept only where a policy steers its pods.
    pub steered_spec: Option<Box<PodSpec>>,
}

fn habits(pod: &Pod, namespace: &str, inventory: &Inventory) -> Option<Habits> {
    let owner = Owner::of(pod)?.key(namespace);
    let learned = inventory.profiles.get(&owner)?;
    Some(Habits::of(&learned.profile).in_version(Version::of(pod)?.key(owner) == learned.workload))
}

/// The pod once the webhook has been at it, or else why that leaves it alone.
fn injected(pod: &Pod, workload: &Workload, terms: &Terms, inventory: &Inventory) -> Result<Pod, String> {
    let namespace = &workload.namespace;
    if workload.is_exempt || *namespace == inventory.home {
        return Err(if workload.is_exempt { Exemption::Job } else { Exemption::Home }.to_string());
    }
    let image = Image { reference: "rampmeter".into(), architectures: usual_architectures(), pull_secrets: vec![] };
    let around = Surroundings {
        namespace,
        image: &image,
        minimums: &[],
        foreign_nodes: &inventory.foreign_nodes,
        first_ticket: terms.first_ticket(0, DEFAULT_MAX_WAIT),
        min_patience: terms.min_patience(),
        hold_at: terms.hold_at(),
        can_hold: terms.can_hold(),
        longer_probes: inventory.longer_probes,
        habits: habits(pod, namespace, inventory).unwrap_or_default(),
    };
    let patch = inject(pod, &around).map_err(|exemption| exemption.to_string())?;
    Ok(patched(pod, &patch).unwrap_or_else(|| pod.clone()))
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
        rampmeter_api::pod::probes::undo(&mut plain);
        cheap::undo(&mut plain);
        boost::undo(&mut plain);
        let terms =
            Terms::of(&inventory.policies, namespace, plain.metadata.labels.as_ref().unwrap_or(&core::Labels::new()));
        let (paced, exemption) = match injected(&plain, workload, &terms, inventory) {
            Ok(paced) => (Some(paced), None),
            Err(cause) => (None, Some(cause)),
        };
        let admitted = paced.as_ref().unwrap_or(&plain);
        let mut facts = facts::of_pod(admitted, jiff::Timestamp::UNIX_EPOCH)?;
        let stored = facts.owner.and_then(|owner| inventory.profiles.get(&owner));
        let Estimate { start, source, least, knows_threads } =
            Estimate::of(workload, &facts, stored, assumed.startup_cpu);
        facts.declared_cost = facts.declared_cost.filter(|_| !assumed.hides_costs);
        // The model runs no init container but ours.
        (facts.waiter_is_first, facts.is_deleted) = (true, false);
        let is_steered =
            paced.is_some() && terms.steers() && steer::may_steer(workload.spec()) && placement::is_plain(workload);
        let own_deadline =
            workload.spec().active_deadline_seconds.map(|seconds| seconds.unsigned_abs().saturating_mul(1000));
        let lent = |terms: &Terms| paced.as_ref().map(|pod| Lent::of(pod, terms, inventory)).unwrap_or_default();
        let mut service = Self {
            boost: lent(&terms),
            possible_boost: Lent::default(),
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
            least,
            knows_threads,
            is_shown: inventory.shows(&workload.namespace),
            serves_millicores: workload.serving_millicores().unwrap_or(0),
            probes: probes(&plain),
            paced_probes: probes(admitted),
            patience_of_others: [&plain, admitted].map(patience_of_others),
            exemption,
            is_movable: terms.asks_for_rebalance()
                && workload.is_movable()
                && inventory.machines.iter().all(|own| !own.is_cordoned && own.takes(workload.spec())),
            terms,
            pod: facts,
            is_ordered: workload.is_ordered && workload.awake_replicas > 1,
        };
        if service.is_too_slow_alone(Lent::default(), u64::MAX) {
            service.possible_boost = lent(&Terms::boosting());
        }
        Some(service)
    }

    /// As the model has it, for the core to judge.
    pub fn cost(&self) -> Cost {
        let (Start { cpu, wait, millicores, .. }, source) = (self.start, core::Source::Declared);
        let cores = self.knows_threads.then_some(millicores as f64 / 1000.0);
        Cost { source, expected: cpu as f64, wait: wait as f64, cores, ..Cost::default() }
    }

    pub fn share_with(&self, boost: Lent) -> Share {
        Share { limit_millicores: boost.millicores.or(self.pod.share.limit_millicores), ..self.pod.share }
    }

    pub fn time_alone(&self, boost: Lent, node_millicores: u64) -> Millis {
        self.cost().time_alone(self.share_with(boost), node_millicores as f64 / 1000.0)
    }

    /// With the probes that it has under rampmeter.
    pub fn is_too_slow_alone(&self, boost: Lent, node_millicores: u64) -> bool {
        let (share, cores) = (self.share_with(boost), node_millicores as f64 / 1000.0);
        self.paced_probes.patience().is_some_and(|patience| self.cost().is_too_slow_alone(share, cores, patience))
    }

    /// It is in time only on more than one core, and nobody has seen it use more.
    pub fn needs_threads(&self, boost: Lent, node_millicores: u64) -> bool {
        !self.knows_threads && self.is_too_slow_alone(boost, 1000) && !self.is_too_slow_alone(boost, node_millicores)
    }

    /// `needs` are the places of other services, and `pull` the time that its image takes.
    pub fn simulated(&self, needs: Vec<usize>, pull: Millis) -> sim::Service {
        let Self { start, serves_millicores, probes, paced_probes, is_ordered, is_movable, .. } = *self;
        let (terms, pod) = (self.terms.clone(), self.pod.clone());
        let boosted_millicores = self.boost.millicores;
        sim::Service {
            start,
            serves_millicores,
            pull,
            needs,
            is_movable,
            probes,
            paced_probes,
            boosted_millicores,
            terms,
            pod,
            is_ordered,
        }
    }

    /// The cores that its start can use in the model.
    pub fn millicores_with(&self, boost: Lent) -> u64 {
        boost.millicores.or(self.pod.share.limit_millicores).unwrap_or(u64::MAX).min(self.start.millicores).max(10)
    }
}
