//! What an object is looked up by.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// Namespace and name.
pub(super) fn key(metadata: &ObjectMeta) -> (String, String) {
    let namespace = metadata.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or("default");
    (namespace.into(), metadata.name.clone().or_else(|| metadata.generate_name.clone()).unwrap_or_default())
}
