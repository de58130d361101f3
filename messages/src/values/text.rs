//! Text from elsewhere, made fit to show.

/// Replaces what a terminal would obey rather than show. Newlines and tabs stay.
pub fn printable(text: &str) -> String {
    let obeyed = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").chars().map(|c| if obeyed(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// What a program printed, which may be anything, stands below the first line of a message.
pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

/// At most so many bytes of it. It is cut between words, unless that would cost half of them, and shows that it was.
pub fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let end = text.floor_char_boundary(most.saturating_sub('…'.len_utf8()));
    let gap = text[..text.ceil_char_boundary(end + 1)].rfind(char::is_whitespace);
    format!("{}…", text[..gap.filter(|gap| *gap >= end / 2).unwrap_or(end)].trim_end())
}

/// The last `count` lines that are not blank, each cut to 400 bytes.
pub fn last_lines(text: &str, count: usize) -> Vec<String> {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(count)..].iter().map(|line| shorten(line.trim_end(), 400)).collect()
}

#[test]
fn a_long_text_is_cut_between_words() {
    let cut = [13, 12, 11, 10, 9].map(|most| shorten("one two three", most));
    assert_eq!(cut, ["one two three", "one two…", "one two…", "one two…", "one…"]);
    assert_eq!(shorten("a ééééééééé", 12), "a ééé…");
}
