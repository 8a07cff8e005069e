//! Users' names and messages, made safe to show.

/// A control character, or one that is invisible or reorders the text around it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// A name can't move the cursor, set a colour, begin a line or pass for another.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}

/// The same for a whole page, which keeps its lines.
pub fn printable_lines(text: &str) -> String {
    text.replace(|character| character != '\n' && is_unprintable(character), "\u{fffd}")
}

/// JSON with the same value, in which such characters are escaped.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unprintable(character) {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_and_reordering_characters_are_treated_like_escape_codes() {
        for bad in ['\u{1b}', '\u{9b}', '\u{202e}', '\u{2066}', '\u{200b}', '\u{feff}', '\u{e0041}'] {
            let name = format!("é{bad}\n");
            assert_eq!(printable(&name), "é\u{fffd}\u{fffd}");
            assert_eq!(printable_lines(&name), "é\u{fffd}\n");
            let json = printable_json(&serde_json::to_string(&name).unwrap());
            assert!(!json.contains(bad), "{json}");
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
        }
    }
}
