//! A wake's live progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rampmeter_e2e::Progress;

const LINE_PERIOD: Duration = Duration::from_secs(10);

/// A callback for one wake. The bar stays on the screen when it is dropped.
pub fn display(label: &str) -> impl FnMut(Progress) {
    let style = ProgressStyle::with_template("{prefix} [{bar:20}] {msg}").expect("the template is valid");
    let bar = ProgressBar::no_length()
        .with_style(style.progress_chars("#-"))
        .with_prefix(label.to_owned())
        .with_finish(ProgressFinish::Abandon);
    let mut next_line = Duration::ZERO;
    move |Progress { elapsed, pods, ready, starting, restarts }| {
        let state =
            format!("{:3} s  {ready:2}/{pods} Ready  {starting:2} starting  {restarts} restarts", elapsed.as_secs());
        if !bar.is_hidden() {
            bar.set_length(pods as u64);
            bar.set_position(ready as u64);
            bar.set_message(state);
        } else if elapsed >= next_line || ready == pods {
            eprintln!("{label} {state}");
            next_line = elapsed + LINE_PERIOD;
        }
    }
}
