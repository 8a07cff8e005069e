//! How good the times are that held pods are told, as if someone asked about each at every look.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

const WAITER: &str = "rampmeter";
/// An estimate is good within a factor of two, or this many milliseconds.
const CLOSE_ENOUGH: i64 = 10_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimates {
    pub asked: usize,
    pub given: usize,
    pub good: usize,
}

#[derive(Default)]
pub(super) struct Asker {
    /// For each pod that is still held: how long it had waited, and the whole wait that it was told then.
    open: BTreeMap<String, Vec<(i64, i64)>>,
    pub estimates: Estimates,
}

fn embedded(text: &Value) -> Option<Value> {
    serde_json::from_str(text.as_str()?).ok()
}

impl Asker {
    pub fn ask_about(&mut self, pod: &Value) -> Option<()> {
        let waiter = pod["status"]["initContainerStatuses"].as_array()?.iter().find(|own| own["name"] == WAITER)?;
        let name = pod["metadata"]["name"].as_str()?;
        if let Some(report) = embedded(&waiter["state"]["terminated"]["message"]) {
            let whole = report["waitedMs"].as_i64()?;
            // A status is late, so some answers came after the waiter had gone.
            for (waited, told) in self.open.remove(name)? {
                let [told, real] = [told, whole].map(|time| (time - waited).max(0));
                self.estimates.given += 1;
                self.estimates.good +=
                    usize::from(told.max(real) <= (2 * told.min(real)).max(told.min(real) + CLOSE_ENOUGH));
            }
            return Some(());
        }
        let began: Timestamp = waiter["state"]["running"]["startedAt"].as_str()?.parse().ok()?;
        let ticket =
            embedded(&pod["metadata"]["annotations"]["rampmeter.dev/ticket"]).filter(|own| own["order"] != "go")?;
        self.estimates.asked += 1;
        let waited = Timestamp::now().as_millisecond() - began.as_millisecond();
        let told = ticket["explanation"]["wholeWaitMs"].as_i64().filter(|&told| told >= waited)?;
        self.open.entry(name.into()).or_default().push((waited, told));
        Some(())
    }
}
