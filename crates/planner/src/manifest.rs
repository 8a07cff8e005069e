//! Bytes to objects, as kubectl reads them: YAML or JSON, many documents, and lists within them.

mod tidy;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

pub(crate) use tidy::{typed, unknown_field};

pub const LARGEST_INPUT: usize = 256 << 20;
/// How much larger than its text aliases may make a document.
const MOST_GROWTH: usize = 20;
const LEAST_ROOM: usize = 4096;
const TEMPLATE: &str = "it looks like an unrendered Helm template: pipe `helm template` into `-f -`";

/// Something that could not be read. The rest of the input is read all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Problem {
    pub origin: String,
    pub message: String,
}

/// Each document with the number of its first line. A marker belongs to the document that it opens, as do the
/// directives before it.
fn documents(text: &str) -> Vec<(usize, &str)> {
    let (mut starts, mut offset, mut is_in_directives) = (vec![(1, 0)], 0, false);
    for (index, line) in text.split_inclusive(['\n', '\r']).enumerate() {
        let bare = line.trim_start_matches('\u{feff}');
        let is_marker =
            bare.strip_prefix("---").is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace));
        let is_directive = bare.starts_with("%YAML ") || bare.starts_with("%TAG ");
        if (is_marker || is_directive) && !is_in_directives {
            starts.push((index + 1, offset));
        }
        is_in_directives = is_directive || (is_in_directives && !is_marker);
        offset += line.len();
    }
    let ends = starts.iter().skip(1).map(|&(_, start)| start).chain([text.len()]);
    starts
        .iter()
        .zip(ends)
        .map(|(&(line, start), end)| (line, text[start..end].trim_start_matches('\u{feff}')))
        .collect()
}

fn yaml(document: &str) -> Result<Vec<Value>, serde_saphyr::Error> {
    let room = LEAST_ROOM + MOST_GROWTH * document.len();
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: room,
            max_nodes: room,
            max_aliases: room,
            max_anchors: room,
            max_merge_keys: room,
            max_recorded_anchor_events: room,
            max_recorded_anchor_bytes: MOST_GROWTH * room,
            max_total_scalar_bytes: MOST_GROWTH * room,
            max_buffered_comment_events: room,
            max_total_comment_bytes: room,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: room },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        legacy_octal_numbers: true,
        // Otherwise a name such as `no` or `y` would turn into a boolean.
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(document, options)
}

fn explain(first_line: usize, document: &str, error: &serde_saphyr::Error) -> String {
    let line = error.location().map_or(first_line, |location| first_line + location.line() as usize - 1);
    let message = error.to_string();
    // Its own position counts from the start of the document.
    let message = message.split(" at line ").next().unwrap_or_default();
    let is_limit = ["budget", "limit"].iter().any(|word| message.contains(word));
    if is_limit {
        format!("line {line}: it is nested too deeply, or its aliases expand too far ({message})")
    } else if document.lines().any(|line| line.contains("{{") && !line.trim_start().starts_with('#')) {
        format!("line {line}: {message}; {TEMPLATE}")
    } else {
        format!("line {line}: {message}")
    }
}

/// Items of a typed list, such as a PodList, may lack their kind.
fn flatten(value: Value, implied_kind: Option<&str>, each: &mut impl FnMut(Result<Value, String>)) {
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| flatten(item, implied_kind, each)),
        Value::Object(mut object) => {
            let kind = object.get("kind").and_then(Value::as_str).or(implied_kind).map(String::from);
            let list_of = kind.as_deref().and_then(|kind| kind.strip_suffix("List"));
            match (list_of, &kind) {
                (Some(kind), _) if object.contains_key("items") => {
                    flatten(object["items"].take(), Some(kind).filter(|kind| !kind.is_empty()), each);
                }
                (None, Some(kind)) if object.get("items").is_some_and(Value::is_array) => {
                    each(Err(format!("kind: it is {kind:?}, and that of an object with items must end in List")));
                }
                (_, Some(kind)) if !kind.is_ascii() && object.contains_key("metadata") => {
                    each(Err(format!("kind: it is {kind:?}, and a kind has only ASCII letters and digits")));
                }
                (_, Some(kind)) => {
                    object.insert("kind".into(), kind.as_str().into());
                    each(Ok(object.into()));
                }
                _ if object.contains_key("metadata") && object.contains_key("spec") => {
                    each(Err(format!("the object {} has no kind", object["metadata"]["name"])));
                }
                _ if object.get("items").is_some_and(|items| items[0]["kind"].is_string()) => {
                    each(Err("a list of objects has no kind: it must be List".into()));
                }
                // A folder of manifests often holds a values.yaml or the like.
                _ => {}
            }
        }
        _ => {}
    }
}

pub(crate) fn read(bytes: &[u8], mut each: impl FnMut(Result<Value, String>)) {
    if bytes.len() > LARGEST_INPUT {
        return each(Err(format!("it is larger than {} MiB", LARGEST_INPUT >> 20)));
    }
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    for (first_line, document) in documents(&text) {
        // JSON values may follow each other with no marker between them, which YAML forbids.
        let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(document).into_iter().collect();
        match json.or_else(|_| yaml(document)) {
            Ok(values) => flatten(values.into(), None, &mut each),
            Err(error) => each(Err(explain(first_line, document, &error))),
        }
    }
}

/// A template whose actions are all quoted is good YAML.
pub(crate) fn refuse_template(field: &str, text: &str) -> Result<(), String> {
    if text.contains("{{") { Err(format!("{field}: {TEMPLATE}")) } else { Ok(()) }
}
