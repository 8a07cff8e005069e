//! Each node's recent starts, for the core to judge as it does for a rescue.

use std::collections::BTreeMap;

use rampmeter_api::cluster::node;
use rampmeter_api::eviction::rescue;
use rampmeter_api::pod;
use rampmeter_core::rescue::Node;

use super::finding::Read;
use super::namespaces;
use super::survey::{Survey, namespace_of};

pub fn by_node(survey: &Survey) -> Read<BTreeMap<&str, Node>> {
    let mut nodes = BTreeMap::<_, Node>::new();
    for pod in survey.pods.as_ref()? {
        let is_exempt = || pod::has_opted_out(pod) || namespaces::is_exempt(survey, namespace_of(pod));
        let Some((name, facts)) = rescue::facts(pod, is_exempt) else { continue };
        let node = nodes.entry(name).or_insert_with(|| {
            let node = survey.nodes.as_ref().ok().and_then(|nodes| nodes.get(name));
            Node { cores: node.map(|node| node::facts(node, &[]).millicores as f64 / 1000.0), ..Node::default() }
        });
        node.pods.push(facts);
    }
    Ok(nodes)
}
