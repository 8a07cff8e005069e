//! The texts in a policy that have a format of their own. They are parsed later, so that an error can name its field.

use std::borrow::Cow;

use kube::core::Rule;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Duration(#[schemars(length(max = 32), regex(pattern = r"^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$"))] pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    // Memory in plain bytes is too large for an `IntOrString`.
    Number(i64),
    Text(String),
}

pub(super) fn second_to_day() -> Rule {
    Rule::new("duration(self) >= duration('1s') && duration(self) <= duration('24h')").message("must be 1s to 24h")
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let is_positive =
            "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))";
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "x-kubernetes-validations": [Rule::new(is_positive).message("must be a quantity above 0, such as 8, 500m or 16Gi")],
        })
    }
}
