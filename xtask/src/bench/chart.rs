//! Ready pods over time, as an SVG that reads on light and dark pages.

use rampmeter_e2e::Progress;

const COLOURS: [&str; 4] = ["#d55e00", "#b8860b", "#3b8bd4", "#009e73"];
const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 200.0;
const TICK_SECONDS: usize = 20;

pub fn ready_over_time(wakes: &[(&str, Vec<Progress>)]) -> String {
    let states = || wakes.iter().flat_map(|(_, states)| states);
    let seconds = states().map(|state| state.elapsed.as_secs_f64()).fold(1.0, f64::max);
    let pods = states().map(|state| state.pods).fold(1, usize::max);
    let (x, y) = (|time: f64| WIDTH * time / seconds, |ready: usize| HEIGHT * (1.0 - ready as f64 / pods as f64));
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="-40 -30 700 270" width="700" font-family="sans-serif" font-size="13" fill="gray">"#.into(),
        format!(r#"<text y="-14">Ready pods</text><path d="M0 0V{HEIGHT}H{WIDTH}" fill="none" stroke="gray"/>"#),
    ];
    parts.extend(
        [0, pods / 2, pods]
            .map(|ready| format!(r#"<text x="-8" y="{:.0}" text-anchor="end">{ready}</text>"#, y(ready) + 4.0)),
    );
    let ticks = (0..=seconds as usize).step_by(TICK_SECONDS);
    parts.extend(
        ticks.map(|time| format!(r#"<text x="{:.0}" y="220" text-anchor="middle">{time} s</text>"#, x(time as f64))),
    );
    for (row, ((name, states), colour)) in wakes.iter().zip(COLOURS).enumerate() {
        let steps: String =
            states.iter().map(|own| format!("H{:.0}V{:.0}", x(own.elapsed.as_secs_f64()), y(own.ready))).collect();
        parts.push(format!(r#"<path d="M0 {HEIGHT}{steps}" fill="none" stroke="{colour}" stroke-width="2"/>"#));
        parts.push(format!(r#"<text x="495" y="{}" fill="{colour}">{name}</text>"#, 10 + 20 * row));
    }
    parts.join("\n") + "\n</svg>\n"
}
