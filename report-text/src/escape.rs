//! Text from a table may hold control characters, which a terminal would obey.

use std::borrow::Cow;

/// Text with its control characters spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |_| true, |character| character.escape_default().collect())
}

/// JSON with its control characters spelled out, as JSON spells them.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |character| character != '\n', |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape(text: &str, applies: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    // The bidirectional overrides are not controls to Unicode, but they reorder the rest of a line.
    let is_unsafe = |character: char| {
        (character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
            && applies(character)
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|character| if is_unsafe(character) { spell(character) } else { character.into() }).collect()
}
