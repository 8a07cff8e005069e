//! The benchmarks' fleets in the model, beside long probes.

use rampmeter_core::{Millis, SECOND};
use rampmeter_sim::Strategy;

use crate::model::{Model, Service};
use crate::wakes::figures;

fn service(replicas: u32, cost: Millis, patience_s: Millis) -> Service {
    Service::new(replicas, cost, patience_s * SECOND)
}

fn large(replicas: u32, cost_s: Millis, patience_s: Millis) -> Service {
    Service { request: 100, ..service(replicas, cost_s * SECOND, patience_s) }.probed_every(5 * SECOND)
}

pub fn morning() -> Vec<Service> {
    vec![service(3, 2000, 15); 10]
}

pub fn legacy() -> Vec<Service> {
    vec![Service { threads: 2, is_legacy: true, ..service(2, 4000, 24) }.probed_every(3 * SECOND); 8]
}

pub fn calm() -> Vec<Service> {
    vec![service(2, 20, 30); 5]
}

fn fleet(name: &str, seed: u64) -> Model {
    let small =
        |services: Vec<Service>| Model::congested(1, &services, seed).with(|own| own.machines[0].has_cgroup_v1 = true);
    let big = |services: Vec<Service>| {
        Model::congested(8, &services, seed)
            .with(|own| (own.machines[0].slowness, own.machines[0].lag) = (2.2, 5 * SECOND))
    };
    let pulled = |seconds: Millis, service: Service| Service { pull: Some(seconds * SECOND), ..service };
    match name {
        "morning" => small(morning()),
        "legacy" => small(legacy()),
        "calm" => small(calm()),
        "mixed" => {
            let capped = Service { limit: Some(200), ..service(4, 1500, 25) };
            small([vec![service(2, 6000, 20); 3], vec![service(6, 300, 6); 4], vec![capped; 2]].concat())
        }
        "tiny" => small(vec![service(5, 400, 10); 20]),
        "tails" => small(vec![Service { tail: 2500, ..service(3, 1500, 20) }; 5]),
        "cold" => small(vec![pulled(4, service(2, 3000, 15)); 10]),
        "heavy-images" => {
            small([20, 4, 4, 8].repeat(2).into_iter().map(|pull| pulled(pull, service(3, 1000, 15))).collect())
        }
        "singles" => small(vec![service(1, 3000, 600).probed_every(5 * SECOND); 20]),
        "office" => big(vec![Service { threads: 2, ..large(2, 100, 120) }; 8]),
        "narrow" => big(vec![large(2, 50, 120); 14]),
        "late" => big(vec![Service { threads: 4, wait: 40 * SECOND, ..large(1, 80, 110) }; 16]),
        "estate" => {
            let boots = (0..6).map(|index| Service { threads: 4, wait: 15 * SECOND, ..large(1, 70 + 15 * index, 120) });
            let old = Service { threads: 2, is_legacy: true, request: 250, limit: Some(2000), ..large(2, 90, 100) };
            let quick = Service { wait: 25 * SECOND, is_legacy: true, request: 20, ..large(2, 3, 50) };
            let capped = Service { limit: Some(500), ..large(2, 40, 150) };
            big([boots.collect(), vec![old.probed_every(10 * SECOND); 2], vec![quick; 2], vec![capped]].concat())
                .serving(2000)
        }
        _ => unreachable!(),
    }
}

#[test]
fn explore() {
    let only = std::env::var("FLEET").ok();
    for name in [
        "morning",
        "legacy",
        "mixed",
        "calm",
        "tiny",
        "tails",
        "cold",
        "heavy-images",
        "singles",
        "office",
        "narrow",
        "late",
        "estate",
    ] {
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        for is_read in [true, false] {
            let mut sums = [[0.0; 3]; 4];
            let mut writes = [0, 0];
            for seed in 0..10 {
                let make = || fleet(name, seed).with(|own| own.machines[0].is_read = is_read);
                let mut model = make();
                let lp = figures(&mut make().by(Strategy::LongProbes));
                let first = figures(&mut model);
                let show = |model: &Model| {
                    if only.is_some() && seed == 0 && is_read {
                        println!(
                            "{:?}\n{:?}",
                            model.log().starts.iter().map(|s| (s.0 / 1000, s.1)).collect::<Vec<_>>(),
                            model.ready_times().iter().map(|t| t / 1000).collect::<Vec<_>>()
                        )
                    }
                };
                show(&model);
                writes[0] += model.log().writes.len() * 10 / model.ready_times().len();
                let mut model = model.again();
                let second = figures(&mut model);
                show(&model);
                if only.is_some() && seed == 0 && is_read {
                    (0..5).for_each(|i| println!("{:?}", model.profile(i).cost()));
                }
                writes[1] += model.log().writes.len() * 10 / model.ready_times().len();
                let third = figures(&mut model.again());
                for (sum, own) in sums.iter_mut().zip([lp, first, second, third]) {
                    *sum = [sum[0] + own.0 / 1e4, sum[1] + own.1 / 1e4, sum[2] + f64::from(own.2)];
                }
            }
            println!(
                "{name:13} {is_read:5} {} w {writes:?}",
                sums.map(|[a, m, r]| format!("{a:4.0}/{m:3.0} r{r}")).join(" | ")
            );
        }
    }
}

#[test]
fn explore_generated() {
    for cores in [2, 4, 8, 16, 32, 64] {
        let (mut columns, mut restarts): ([Vec<f64>; 5], _) = (Default::default(), 0);
        for seed in 0..24 {
            let lp = figures(&mut crate::wakes::generated(cores, seed).by(Strategy::LongProbes));
            let mut model = crate::wakes::generated(cores, seed);
            let (first, learned) = (figures(&mut model), figures(&mut model.again()));
            restarts += first.2 * 1000 + learned.2;
            for (column, own) in columns.iter_mut().zip([
                first.0 / lp.0,
                first.1 / lp.1,
                learned.0 / lp.0,
                learned.1 / lp.1,
                (learned.1 - lp.1) / 1000.0,
            ]) {
                column.push(own)
            }
        }
        println!(
            "{cores:3} r{restarts} {}",
            columns
                .map(|mut own| {
                    own.sort_by(f64::total_cmp);
                    format!("{:.2} {:.2}", own[12], own[21])
                })
                .join(" | ")
        );
    }
}
