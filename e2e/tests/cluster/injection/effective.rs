//! A pod's effective requests and limits, as Kubernetes documents them. It shares no code with the product.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::tenant::items;

const RESOURCES: [&str; 5] = ["cpu", "memory", "ephemeral-storage", "hugepages-2Mi", "example.test/gpu"];

#[derive(Debug, PartialEq, Eq)]
pub struct Total {
    thousandths: u128,
    /// A pod's cgroup has a limit only if no container lacks one.
    is_complete: bool,
}

fn thousandths(quantity: &Value) -> Result<u128> {
    let Some(text) = quantity.as_str() else { return Ok(0) };
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [("m", 1), ("", 1000), ("M", 1_000_000_000), ("Mi", 1000 << 20), ("Gi", 1000 << 30)];
    let (_, unit) = units.into_iter().find(|&(known, _)| known == suffix).with_context(|| format!("{text}?"))?;
    Ok(number.parse::<u128>()? * unit)
}

pub fn effective(spec: &Value) -> Result<BTreeMap<String, Total>> {
    let (inits, apps) = (items(&spec["initContainers"]), items(&spec["containers"]));
    let mut totals = BTreeMap::new();
    for (side, resource) in ["requests", "limits"].into_iter().flat_map(|side| RESOURCES.map(|name| (side, name))) {
        let stated = |owner: &Value| owner["resources"][side][resource].clone();
        let (mut running, mut peak) = (0, 0);
        for init in inits {
            let own = thousandths(&stated(init))?;
            peak = peak.max(running + own);
            if init["restartPolicy"] == "Always" {
                running += own;
            }
        }
        for app in apps {
            running += thousandths(&stated(app))?;
        }
        let (containers, is_complete) = match stated(spec) {
            Value::Null => (peak.max(running), inits.iter().chain(apps).all(|each| stated(each).is_string())),
            pod_level => (thousandths(&pod_level)?, true),
        };
        let total = Total { thousandths: containers + thousandths(&spec["overhead"][resource])?, is_complete };
        totals.insert(format!("{side}.{resource}"), total);
    }
    Ok(totals)
}
