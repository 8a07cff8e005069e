//! The findings, as text and as JSON.

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use super::finding::{Finding, Level, Object};
use crate::output::count;

const LEVEL_WIDTH: usize = 9;
const CHECK_WIDTH: usize = 14;

pub struct Report {
    findings: Vec<Finding>,
    cluster_flags: Vec<String>,
}

fn word(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn style(level: Level) -> Style {
    match level {
        Level::Ok => AnsiColor::Green.on_default(),
        Level::Skipped => Style::new().dimmed(),
        Level::Warning => AnsiColor::Yellow.on_default(),
        Level::Fault => AnsiColor::Red.on_default().bold(),
    }
}

/// Messages quote policies and annotations, which must not move the cursor or pass for a line of ours.
fn printable(text: &str) -> String {
    let escape =
        |c: char| if rampmeter_api::text::is_unprintable(c) { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect()
}

fn heading(Object { namespace, kind, name }: &Object) -> String {
    let place = namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    format!("{}/{name}{place}: ", kind.to_lowercase())
}

impl Report {
    pub fn new(findings: Vec<Finding>, cluster_flags: Vec<String>) -> Self {
        Self { findings, cluster_flags }
    }

    pub fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }

    fn commands(&self, finding: &Finding) -> Vec<String> {
        finding.commands.iter().map(|command| command.line(&self.cluster_flags)).collect()
    }

    /// In colour, which the stream that it is written to takes out where it is not wanted.
    pub fn text(&self) -> String {
        let (mut text, indent, bold) = (String::new(), " ".repeat(LEVEL_WIDTH + CHECK_WIDTH), Style::new().bold());
        for finding in &self.findings {
            let (style, level, check) = (style(finding.level), word(finding.level), word(finding.check));
            let message = printable(&(finding.object.as_ref().map(heading).unwrap_or_default() + &finding.message));
            text += &format!("{style}{level:LEVEL_WIDTH$}{style:#}{check:CHECK_WIDTH$}{message}\n");
            if let Some(remedy) = &finding.remedy {
                text += &format!("{indent}{}\n", printable(remedy));
            }
            for command in self.commands(finding) {
                text += &format!("{indent}  {bold}{}{bold:#}\n", printable(&command));
            }
        }
        let (faults, warnings) =
            (count(self.count(Level::Fault), "fault"), count(self.count(Level::Warning), "warning"));
        text + &format!("\n{faults}, {warnings}, {} skipped.\n", self.count(Level::Skipped))
    }

    pub fn json(&self) -> serde_json::Result<String> {
        let entry = |finding: &Finding| {
            json!({
                "check": word(finding.check),
                "level": word(finding.level),
                "object": finding.object,
                "message": finding.message,
                "remedy": finding.remedy,
                "commands": self.commands(finding),
            })
        };
        let report = json!({
            "faults": self.count(Level::Fault),
            "warnings": self.count(Level::Warning),
            "skipped": self.count(Level::Skipped),
            "findings": self.findings.iter().map(entry).collect::<Value>(),
        });
        Ok(serde_json::to_string_pretty(&report)? + "\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::command::Command;
    use crate::doctor::finding::Check;

    fn refused(message: &str) -> Report {
        let fault = Check::Admission.fault(message, "Allow it.").about(Object::global("Namespace", "shop"));
        Report::new(vec![fault.run(Command::rampmeter("resume"))], Vec::new())
    }

    #[test]
    fn quoted_text_stays_on_its_line_and_moves_no_cursor() {
        let text = anstream::adapter::strip_str(&refused("no\n\u{1b}[2J\u{202e}").text()).to_string();
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        let first = r"fault    admission     namespace/shop: no\n\u{1b}[2J\u{202e}";
        assert_eq!(lines, [first, "Allow it.", "rampmeter resume", "", "1 fault, 0 warnings, 0 skipped."]);
    }

    #[test]
    fn json_has_the_documented_shape() {
        let finding = json!({
            "check": "admission",
            "level": "fault",
            "object": {"kind": "Namespace", "name": "shop"},
            "message": "no",
            "remedy": "Allow it.",
            "commands": ["rampmeter resume"],
        });
        let printed: Value = serde_json::from_str(&refused("no").json().unwrap()).unwrap();
        assert_eq!(printed, json!({"faults": 1, "warnings": 0, "skipped": 0, "findings": [finding]}));
    }
}
