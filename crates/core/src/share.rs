//! How the kernel divides a node's CPU among pods that all want it.
//!
//! The kubelet puts each Guaranteed pod beside two groups, one for all Burstable pods and one for all BestEffort pods.
//! Each level is shared by weight, and what a limit leaves unused goes to the others.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// A pod's claim on the CPU, overhead included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub tier: Tier,
    pub request_millicores: u64,
    pub limit_millicores: Option<u64>,
}

/// Start-up code is mostly serial; compiler and collector threads add about one more core.
const START_CORES: f64 = 2.0;

/// The cgroup shares that the kubelet writes for a request.
pub fn cpu_shares(request_millicores: u64) -> u64 {
    (request_millicores.saturating_mul(1024) / 1000).clamp(2, 262_144)
}

impl Share {
    /// The cores that a start can use when nothing competes.
    pub fn most_cores(&self) -> f64 {
        let wanted = START_CORES.max(self.request_millicores as f64 / 1000.0);
        // The kernel's smallest quota is 10 millicores.
        self.limit_millicores.map_or(wanted, |limit| wanted.min(limit.max(10) as f64 / 1000.0))
    }

    /// As a start that can use no more than `cores` has it.
    pub(crate) fn up_to(self, cores: Option<f64>) -> Self {
        let threads = cores.map(|cores| (cores.max(1.0) * 1000.0) as u64);
        Self { limit_millicores: self.limit_millicores.into_iter().chain(threads).min(), ..self }
    }

    /// The cores that a start uses even if it has only one thread.
    pub(crate) fn least_cores(&self) -> f64 {
        self.most_cores().min(1.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    /// The requests of all Burstable pods on the node, starting or not: their sum is that group's weight.
    pub burstable_millicores: u64,
}

impl Budget {
    /// The cores that a start gets on an otherwise idle node.
    pub(crate) fn alone(&self, share: &Share) -> f64 {
        share.most_cores().min(self.cores)
    }

    /// Whether one of the two would get much less than half of a core that they had to share.
    pub(crate) fn is_lopsided(&self, one: Share, other: Share) -> bool {
        if one == other {
            return false;
        }
        let division = Self { cores: 1.0, ..*self }.divide([one, other].into_iter().map(Claim::of_start));
        [one, other].iter().any(|&share| division.cores(Claim::of_start(share)) < 0.99 * share.least_cores().min(0.3))
    }

    /// Among these claims, while all of them run.
    pub fn divide(&self, claims: impl Iterator<Item = Claim> + Clone) -> Division {
        let (mut wanted, mut weight, mut first_satisfied) = ([0.0; 3], 0.0, f64::INFINITY);
        for claim in claims.clone() {
            wanted[claim.tier as usize] += claim.most;
            weight += claim.weight;
            first_satisfied = first_satisfied.min(claim.most / claim.weight);
        }
        if wanted.iter().sum::<f64>() <= self.cores {
            return Division([f64::INFINITY; 3]);
        }
        if wanted.iter().filter(|&&cores| cores > 0.0).count() == 1 {
            let plain = self.cores / weight;
            return Division([if plain <= first_satisfied { plain } else { level(self.cores, claims) }; 3]);
        }
        let members = |tier| claims.clone().filter(move |claim| claim.tier == tier);
        let groups = [(Tier::Burstable, self.burstable_millicores), (Tier::BestEffort, 0)].map(|(tier, millicores)| {
            Claim { tier, weight: cpu_shares(millicores) as f64, most: wanted[tier as usize] }
        });
        let top = level(self.cores, members(Tier::Guaranteed).chain(groups));
        let [burstable, best_effort] = groups.map(|group| match top * group.weight {
            cores if cores >= group.most => f64::INFINITY,
            cores => level(cores, members(group.tier)),
        });
        Division([top, burstable, best_effort])
    }
}

/// A pod that wants the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    tier: Tier,
    weight: f64,
    most: f64,
}

impl Claim {
    pub fn new(share: Share, most_cores: f64) -> Self {
        Self { tier: share.tier, weight: cpu_shares(share.request_millicores) as f64, most: most_cores }
    }

    pub(crate) fn of_start(share: Share) -> Self {
        Self::new(share, share.most_cores())
    }
}

/// The cores for each unit of weight, by tier.
#[derive(Clone, Copy, Debug)]
pub struct Division([f64; 3]);

impl Division {
    pub fn cores(&self, claim: Claim) -> f64 {
        claim.most.min(self.0[claim.tier as usize] * claim.weight)
    }
}

/// The cores for each unit of weight at which the claims use them all. What the satisfied leave passes on to the others.
fn level(cores: f64, claims: impl Iterator<Item = Claim> + Clone) -> f64 {
    let mut level = 0.0;
    loop {
        let (left, weight) = claims.clone().fold((cores, 0.0), |(left, weight), claim| {
            if claim.most <= level * claim.weight { (left - claim.most, weight) } else { (left, weight + claim.weight) }
        });
        if weight == 0.0 || left / weight <= level {
            return level;
        }
        level = left / weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide(cores: f64, burstable_millicores: u64, shares: &[(Tier, u64, Option<u64>)]) -> Vec<u64> {
        let shares: Vec<_> = shares
            .iter()
            .map(|&(tier, request_millicores, limit_millicores)| Share { tier, request_millicores, limit_millicores })
            .collect();
        let claims = shares.into_iter().map(Claim::of_start);
        let division = Budget { cores, burstable_millicores }.divide(claims.clone());
        claims.map(|claim| (division.cores(claim) * 100.0).round() as u64).collect()
    }

    #[test]
    fn a_large_request_starves_a_small_one() {
        assert_eq!(divide(1.0, 1000, &[(Tier::Burstable, 990, None), (Tier::Burstable, 10, None)]), [99, 1]);
    }

    #[test]
    fn what_a_limit_leaves_goes_to_the_others() {
        assert_eq!(divide(1.0, 1000, &[(Tier::Burstable, 200, Some(200)), (Tier::Burstable, 10, None)]), [20, 80]);
    }

    #[test]
    fn a_burstable_pod_borrows_the_weight_of_its_idle_neighbours() {
        assert_eq!(divide(1.0, 3000, &[(Tier::Guaranteed, 1000, Some(1000)), (Tier::Burstable, 10, None)]), [25, 75]);
    }

    #[test]
    fn best_effort_pods_get_only_what_is_left() {
        let shares = [(Tier::Burstable, 500, None), (Tier::BestEffort, 0, None), (Tier::BestEffort, 0, None)];
        assert_eq!(divide(1.0, 500, &shares), [100, 0, 0]);
        assert_eq!(divide(3.0, 500, &shares), [200, 50, 50]);
    }
}
