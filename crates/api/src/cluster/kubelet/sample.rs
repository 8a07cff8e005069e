//! One line of Prometheus' text format.

use rampmeter_core::Millis;

#[derive(Debug, PartialEq)]
pub struct Sample<'a> {
    pub metric: &'a str,
    /// Values keep their escapes, since no Kubernetes name has a character that needs one.
    labels: Vec<(&'a str, &'a str)>,
    pub value: f64,
    pub timestamp: Option<Millis>,
}

impl<'a> Sample<'a> {
    /// `None` unless the line is a well-formed sample, with labels, of one of the `wanted` metrics.
    pub fn parse(line: &'a str, wanted: &[&str]) -> Option<Self> {
        let (metric, mut rest) = line.split_once('{').filter(|(metric, _)| wanted.contains(metric))?;
        let mut labels = Vec::new();
        let figures = loop {
            rest = rest.trim_start_matches([',', ' ']);
            if let Some(figures) = rest.strip_prefix('}') {
                break figures;
            }
            let (name, quoted) = rest.split_once("=\"")?;
            let (value, after) = until_closing_quote(quoted)?;
            labels.push((name, value));
            rest = after;
        };
        let mut figures = figures.split_ascii_whitespace();
        let value = figures.next()?.parse().ok()?;
        Some(Self { metric, labels, value, timestamp: figures.next().and_then(|time| time.parse().ok()) })
    }

    /// As in Prometheus, an empty label is a missing one.
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.iter().find(|(own, value)| *own == name && !value.is_empty()).map(|&(_, value)| value)
    }
}

fn until_closing_quote(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|character| {
        let closes = character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        closes
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_may_come_in_any_order_and_hold_any_text() {
        for line in [
            r#"cpu{pod="web"} 2.5 7"#,
            r#"cpu{pod="web",}  25e-1  7 "#,
            r#"cpu{id="a\",pod=\"other\"} 9", pod="web"} 2.5 7"#,
            r#"cpu{path="é\\",pod="web",zone=""} 2.5 7"#,
        ] {
            let read = Sample::parse(line, &["cpu"]).map(|own| (own.label("pod"), own.value, own.timestamp));
            assert_eq!(read, Some((Some("web"), 2.5, Some(7))), "{line}");
        }
    }

    #[test]
    fn a_line_that_is_cut_short_or_unwanted_is_no_sample() {
        for line in ["", "cpu{", r#"cpu{pod="we"#, r#"cpu{pod="web"}"#, r#"# cpu{pod="web"} 1"#, r#"ram{pod="web"} 1"#]
        {
            assert_eq!(Sample::parse(line, &["cpu"]), None, "{line}");
        }
    }
}
