//! The part of an answer that tells what a pod was lent, or why it was not.

use k8s_openapi::api::core::v1::Pod;
use rampmeter_api::admission::boost::{self, Loan};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: String,
    own_millicores: u64,
    raised_millicores: u64,
    boosted: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Boost {
    containers: Vec<Container>,
    withheld: Option<String>,
    #[serde(skip)]
    pub words: String,
}

fn words(loan: &Loan) -> String {
    let Loan { container, own_millicores: own, raised_millicores: raised, .. } = loan;
    match (loan.is_open, loan.has_ended_once) {
        (true, _) => format!(
            "Its container {container} is boosted: its CPU limit is {raised}m, and goes back to {own}m once it has started."
        ),
        (false, false) => {
            format!("Its container {container} started with a boost to {raised}m, and has its own CPU limit again.")
        }
        (false, true) => format!(
            "Its container {container} had a boost to {raised}m. A boost works once, so it now starts under its own limit of {own}m."
        ),
    }
}

impl Boost {
    /// `None` where no policy asked for one.
    pub fn of(pod: &Pod) -> Option<Self> {
        let (loans, withheld) = (boost::loans(pod), boost::withheld(pod));
        let got = if loans.is_empty() { "no boost" } else { "less of a boost than its policy asks for" };
        let cut = withheld.map(|why| format!("It got {got}, because {}. {}", why.cause(), why.remedy()));
        let words = loans.iter().map(words).chain(cut).collect::<Vec<_>>().join("\n");
        let container = |loan: Loan| Container {
            name: loan.container,
            own_millicores: loan.own_millicores,
            raised_millicores: loan.raised_millicores,
            boosted: loan.is_open,
        };
        let containers = loans.into_iter().map(container).collect();
        (!words.is_empty()).then(|| Self { containers, withheld: withheld.map(|why| why.name()), words })
    }
}
