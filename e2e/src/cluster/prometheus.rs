//! A real Prometheus in the cluster's network. It ends with the cluster.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Cluster;
use crate::tools::{PROMETHEUS, PROMTOOL};
use crate::{Run, wait_for};

const ADDRESS: &str = "127.0.0.1:9090";

/// `promtool`, for what needs no cluster.
pub fn promtool() -> Result<Command> {
    Ok(Command::new(PROMTOOL.locate()?))
}

pub struct Prometheus<'a> {
    cluster: &'a Cluster,
    started: Duration,
}

impl Cluster {
    /// Scrapes `targets` and evaluates `rules` every second. Returns once every target has answered.
    pub fn start_prometheus(&self, targets: &[String], path: &str, rules: &Value) -> Result<Prometheus<'_>> {
        for tool in [PROMETHEUS, PROMTOOL] {
            self.sandbox.add_program(tool.name, &tool.locate()?)?;
        }
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "rampmeter", "metrics_path": path, "static_configs": [{"targets": targets}]}],
        });
        self.sandbox.write("prometheus/config.yaml", config.to_string())?;
        self.sandbox.write("prometheus/rules.yaml", rules.to_string())?;
        let listen = format!("--web.listen-address={ADDRESS}");
        let arguments = ["--config.file=prometheus/config.yaml", "--storage.tsdb.path=prometheus/data", &listen];
        self.sandbox.start_daemon(PROMETHEUS.name, &arguments)?;

        let prometheus = Prometheus { cluster: self, started: SystemTime::now().duration_since(UNIX_EPOCH)? };
        wait_for("Prometheus to scrape every target", Duration::from_secs(60), || {
            Ok(prometheus.now("up == 1")?.len() == targets.len())
        })?;
        Ok(prometheus)
    }
}

impl Prometheus<'_> {
    /// The value of each series that `expression` gives now.
    pub fn now(&self, expression: &str) -> Result<Vec<f64>> {
        self.query(&["instant"], expression)?.iter().map(|series| number(&series["value"])).collect()
    }

    /// Every value that `expression` has given since Prometheus started, as a graph would ask for them.
    pub fn so_far(&self, expression: &str) -> Result<Vec<f64>> {
        let series = self.query(&["range", &format!("--start={}", self.started.as_secs()), "--step=1s"], expression)?;
        series.iter().filter_map(|series| series["values"].as_array()).flatten().map(number).collect()
    }

    fn query(&self, kind: &[&str], expression: &str) -> Result<Vec<Value>> {
        let mut promtool = self.cluster.command(PROMTOOL.name);
        let printed = promtool
            .args(["query", "--format=json"])
            .args(kind)
            .args([&format!("http://{ADDRESS}"), expression])
            .run()?;
        serde_json::from_str(&printed).with_context(|| format!("promtool printed no list, but: {printed:.200}"))
    }
}

fn number(sample: &Value) -> Result<f64> {
    Ok(sample[1].as_str().with_context(|| format!("{sample} is not a sample"))?.parse()?)
}
