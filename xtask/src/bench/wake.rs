//! A fleet's wake, paced and not. Every run has a cluster of its own, so none remembers or disturbs another.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rampmeter_e2e::{Cluster, DeployedFleet, Fleet, GuestNode, Measurement};
use serde_json::Value;

use super::comparison::{Comparison, Runs};
use super::timeline;
use crate::table::wake_cell;
use crate::{Baseline, WakeOptions, progress};

const NAMESPACE: &str = "bench";
/// About twice the small node's floors. An unpaced fleet may take many minutes more.
const UNPACED_LIMIT: Duration = Duration::from_secs(120);
const SMALL_NODE_LIMIT: Duration = Duration::from_secs(300);
pub const LONG_PATIENCE: Duration = Duration::from_secs(600);
/// Four times the floor of `late`, which a cautious first wake may come near.
const BIG_NODE_LIMIT: Duration = Duration::from_secs(640);
const BIG_NODE_JOINS_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Node {
    /// The embedded cluster's own, with one core.
    Small,
    /// A guest, of whose cores Ready pods keep `serving` busy.
    Big { serving: u32 },
    /// Both, with the big one cordoned at first.
    SmallThenBig,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    ScaleUp,
    /// Of the small node.
    Reboot,
    /// Of every app container, on the small node.
    Crash,
}

pub struct Scenario<'a> {
    pub name: String,
    pub fleet: Fleet,
    pub node: Node,
    pub trigger: Trigger,
    /// The spec of a StartPolicy.
    pub policy: Option<Value>,
    pub options: &'a WakeOptions,
}

impl WakeOptions {
    pub fn chart_values(&self) -> Vec<&str> {
        self.chart_values.iter().map(String::as_str).collect()
    }
}

impl Scenario<'_> {
    pub fn compare(&self) -> Result<Comparison> {
        let (mut baselines, mut firsts, mut learned) = (Vec::<Measurement>::new(), Vec::new(), Vec::new());
        for run in 1..=self.options.runs {
            let label = format!("{} {run}/{}", self.name, self.options.runs);
            // These come first, so that a chart that does not install is found at once.
            let (first, second) = self.paced(&label)?;
            firsts.extend(first);
            learned.extend(second);
            if baselines.iter().all(|earlier| earlier.all_ready.is_some()) {
                baselines.extend(self.baseline(&format!("{label} baseline"))?);
            }
        }
        Ok(Comparison { baseline: Runs::of(baselines), first: Runs::of(firsts), learned: Runs::of(learned) })
    }

    /// The starts' CPU time over the cores that serving pods leave them. Tails don't count.
    pub fn floor(&self) -> Duration {
        match self.node {
            Node::Small => self.fleet.floor(),
            Node::Big { serving } => self.fleet.floor() / (GuestNode::POD_CORES - serving),
            Node::SmallThenBig => self.fleet.floor() / (GuestNode::POD_CORES + 1),
        }
    }

    fn limit(&self) -> Duration {
        match self.node {
            Node::Small => SMALL_NODE_LIMIT,
            Node::Big { .. } | Node::SmallThenBig => BIG_NODE_LIMIT,
        }
    }

    fn baseline(&self, label: &str) -> Result<Option<Measurement>> {
        let (fleet, limit) = match (self.options.baseline, self.node) {
            (Baseline::None, _) => return Ok(None),
            (Baseline::Unpaced, Node::Small) => (self.fleet.clone(), UNPACED_LIMIT),
            (Baseline::Unpaced, _) => (self.fleet.clone(), self.limit()),
            (Baseline::LongProbes, _) => (self.fleet.clone().with_patience(LONG_PATIENCE), self.limit()),
        };
        eprintln!("{label}: starting a cluster");
        Cluster::start()?.diagnosed(|cluster| self.wake(&self.stage(cluster, fleet, label)?, limit, label).map(Some))
    }

    /// The first wake and the learned one. A reboot or a crash has no first, since its fleet has been seen to start.
    fn paced(&self, label: &str) -> Result<(Option<Measurement>, Option<Measurement>)> {
        eprintln!("{label} paced: starting a cluster");
        Cluster::start()?.diagnosed(|cluster| {
            let may_move = matches!(self.node, Node::SmallThenBig).then_some("rebalance.enabled=true");
            cluster.install_chart(&may_move.into_iter().chain(self.options.chart_values()).collect::<Vec<_>>())?;
            self.policy.iter().try_for_each(|spec| cluster.put_in_force("bench", spec.clone()))?;
            let stage = self.stage(cluster, self.fleet.clone(), label)?;
            let mut first = None;
            if self.trigger == Trigger::ScaleUp {
                let measurement = self.wake(&stage, self.limit(), &format!("{label} first"))?;
                if self.options.first_only {
                    return Ok((Some(measurement), None));
                }
                thread::sleep(Duration::from_secs(self.options.settle));
                // What has not been learned is a result to report, and the second wake shows what it costs.
                if measurement.all_ready.is_some() && stage.fleet.until_learned().is_err() {
                    eprintln!("{label}: some workloads have no stored profile");
                }
                self.print_profiles(cluster, &format!("{label}, before the learned wake"))?;
                stage.fleet.sleep()?;
                first = Some(measurement);
            }
            let learned = self.wake(&stage, self.limit(), &format!("{label} learned"))?;
            self.print_profiles(cluster, &format!("{label}, at the end"))?;
            Ok((first, Some(learned)))
        })
    }

    fn stage<'a>(&self, cluster: &'a Cluster, fleet: Fleet, label: &str) -> Result<Stage<'a>> {
        let guest = (!matches!(self.node, Node::Small)).then(|| {
            eprintln!("{label}: booting the big node");
            cluster.add_guest_node()
        });
        let guest = guest.transpose()?;
        let Node::Big { serving } = self.node else {
            return Ok(Stage { cluster, guest, fleet: fleet.deploy(cluster, NAMESPACE)? });
        };
        if serving > 0 {
            Fleet::serving(serving).on_node(GuestNode::NAME).deploy_unpaced(cluster, "serving")?.wake_in_turn()?;
        }
        Ok(Stage { cluster, guest, fleet: fleet.on_node(GuestNode::NAME).deploy(cluster, NAMESPACE)? })
    }

    fn wake(&self, stage: &Stage, limit: Duration, label: &str) -> Result<Measurement> {
        stage.guest.iter().try_for_each(GuestNode::wait_for_rest)?;
        if self.trigger != Trigger::ScaleUp {
            self.bring_up(&stage.fleet, label)?;
        }
        let began = Timestamp::now();
        let measurement = match self.trigger {
            Trigger::ScaleUp if matches!(self.node, Node::SmallThenBig) => stage.wake_before_the_guest(limit, label)?,
            Trigger::ScaleUp => stage.fleet.wake(limit, progress::display(label))?,
            Trigger::Reboot => stage.fleet.reboot(limit, progress::display(label))?,
            Trigger::Crash => stage.fleet.crash(limit, progress::display(label))?,
        };
        let measurement = Measurement { floor: self.floor(), ..measurement };
        eprintln!("{label}: {}", wake_cell(&measurement));
        let beats_floor = measurement.over_floor().is_some_and(|ratio| ratio < 1.0);
        ensure!(!beats_floor, "{label} beat its floor, so its pods had more cores than they should");
        let beats_pulls = measurement.all_ready.is_some_and(|time| time < self.fleet.pull_time());
        ensure!(!beats_pulls, "{label} was quicker than its pulls, so the node still had images");
        if self.options.timeline {
            let pods = timeline::pods(&stage.cluster.pods(NAMESPACE)?, began);
            println!("\n{label}, in seconds:\n\n{pods}\n");
        }
        Ok(measurement)
    }

    fn bring_up(&self, fleet: &DeployedFleet, label: &str) -> Result<()> {
        eprintln!("{label}: bringing the fleet up first");
        // All at once is quicker, but needs pacing or long probes. A reboot is of a fleet that was learned at leisure.
        if self.trigger == Trigger::Reboot || matches!(self.options.baseline, Baseline::Unpaced) {
            return fleet.wake_in_turn();
        }
        ensure!(fleet.wake(self.limit(), |_| {})?.all_ready.is_some(), "{label}: the fleet did not come up");
        Ok(())
    }

    fn print_profiles(&self, cluster: &Cluster, label: &str) -> Result<()> {
        if self.options.timeline {
            let stored = cluster.get(&["startprofiles", "--namespace", NAMESPACE])?;
            println!("\n{label}:\n\n{}\n", timeline::profiles(&self.fleet, &stored));
        }
        Ok(())
    }
}

/// A fleet that is deployed, and the node that it wakes on if that is a guest.
struct Stage<'a> {
    cluster: &'a Cluster,
    guest: Option<GuestNode<'a>>,
    fleet: DeployedFleet<'a>,
}

impl Stage<'_> {
    fn wake_before_the_guest(&self, limit: Duration, label: &str) -> Result<Measurement> {
        self.cluster.kubectl(&["cordon", GuestNode::NAME])?;
        let (mut show, mut joined) = (progress::display(label), None);
        let measurement = self.fleet.wake(limit, |state| {
            if state.elapsed >= BIG_NODE_JOINS_AFTER {
                joined.get_or_insert_with(|| self.cluster.kubectl(&["uncordon", GuestNode::NAME]));
            }
            show(state);
        });
        joined.transpose().and(measurement)
    }
}
