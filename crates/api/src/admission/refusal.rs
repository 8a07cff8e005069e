//! Which pods an admission policy is likely to treat alike, and whether a refusal could be our doing.

use k8s_openapi::api::core::v1::Pod;
use rampmeter_core::refusals::Family;

use crate::admission::inject::Image;
use crate::admission::waiter_health::workload;

/// Nothing has checked a pod's fields yet when the webhook sees it.
pub const LONGEST_NAME: usize = 253;
/// The API server's own refusals for something that is missing or used up, which a waiter never changes.
const UNRELATED: [&str; 8] = [
    "exceeded quota",
    "status unknown for quota",
    "insufficient quota to match",
    "service account",
    "is being terminated",
    "PriorityClass",
    "pod rejected: RuntimeClass",
    "failed calling webhook",
];

/// The first is the one to admit the pod under. A later webhook may put a container in front, or mirror an image.
pub fn families(pod: &Pod) -> Vec<Family> {
    if let Some(owner) = workload(pod) {
        return vec![Family::Workload(owner.uid.clone())];
    }
    let images = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|app| app.image.as_deref());
    let names = images.filter_map(|image| image.rsplit('/').next()?.split([':', '@']).next());
    names.map(|name| Family::Image(name.chars().take(LONGEST_NAME).collect())).collect()
}

/// By the words of a `FailedCreate` Event.
pub fn could_be_ours(message: &str, image: &Image) -> bool {
    let has = |words: &str| message.contains(words);
    let is_refusal = ["denied", "forbidden", "is invalid"].into_iter().any(has);
    // A policy may use any words, those of the list too.
    let is_by_policy = has("denied the request") || has("denied request");
    let names_our_secret = image.pull_secrets.iter().any(|name| has("imagePullSecret") && has(&format!("\"{name}\"")));
    is_refusal && (names_our_secret || is_by_policy || !UNRELATED.into_iter().any(has))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_the_waiter_could_cause_is_put_down_to_it() {
        let image =
            Image { reference: "a.test/rampmeter:1".into(), architectures: vec![], pull_secrets: vec!["ours".into()] };
        let unmountable = |name: &str| {
            format!(
                "imagePullSecrets[0].name=\"{name}\" is not allowed because service account default does not \
                 reference that imagePullSecret"
            )
        };
        for (cause, expected) in [
            ("no PriorityClass with name high was found", false),
            ("pod rejected: RuntimeClass \"kata\" not found", false),
            ("error looking up service account shop/web: serviceaccount \"web\" not found", false),
            (&unmountable("theirs"), false),
            (&unmountable("ours"), true),
            ("ValidatingAdmissionPolicy 'a' with binding 'a' denied request: a.test/rampmeter:1", true),
            ("admission webhook \"a\" denied the request: this service account may have one image", true),
            ("minimum cpu usage per Container is 100m, but request is 50m", true),
        ] {
            assert_eq!(could_be_ours(&format!("pods \"web-\" is forbidden: {cause}"), &image), expected, "{cause}");
        }
    }
}
