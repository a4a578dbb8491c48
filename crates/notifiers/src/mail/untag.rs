//! The text that goes with a template's HTML. It takes one pass, whatever the HTML is like.

const LINES: [&str; 5] = ["br", "li", "tr", "div", "hr"];
const PARAGRAPHS: [&str; 9] = ["p", "h1", "h2", "h3", "h4", "table", "ul", "ol", "blockquote"];
const UNSEEN: [&str; 3] = ["style", "script", "title"];

fn entity(name: &str) -> Option<char> {
    match name {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "nbsp" => Some(' '),
        _ => name.strip_prefix('#')?.parse().ok().and_then(char::from_u32),
    }
}

fn push_text(text: &str, out: &mut String) {
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        let end = rest.bytes().take(10).position(|byte| byte == b';').filter(|_| c == '&');
        let known = end.and_then(|end| Some((entity(&rest[1..end])?, end + 1)));
        let (c, length) = known.unwrap_or((c, c.len_utf8()));
        match c.is_whitespace() {
            true if out.is_empty() || out.ends_with(char::is_whitespace) => {}
            true => out.push(' '),
            false => out.push(c),
        }
        rest = &rest[length..];
    }
}

pub(super) fn text_of(html: &str) -> String {
    let (mut out, mut link, mut parts) = (String::new(), None, html.split('<'));
    push_text(parts.next().unwrap_or_default(), &mut out);
    for (tag, text) in parts.map(|part| part.split_once('>').unwrap_or(("", part))) {
        let name = tag.split(char::is_whitespace).next().unwrap_or_default().to_ascii_lowercase();
        let bare = name.trim_matches('/');
        let end = if PARAGRAPHS.contains(&bare) {
            "\n\n"
        } else if LINES.contains(&bare) {
            "\n"
        } else {
            ""
        };
        while !out.is_empty() && !out.ends_with(end) {
            out.truncate(out.trim_end_matches(' ').len());
            out.push('\n');
        }
        match &*name {
            "a" => {
                link = tag.split_once("href=").and_then(|(_, rest)| {
                    rest.trim_start_matches(['"', '\'']).split(['"', '\'', ' ']).next()
                })
            }
            "/a" => {
                link.take().into_iter().for_each(|link| push_text(&format!(" ({link})"), &mut out))
            }
            "li" => out.push_str("- "),
            "td" | "th" => push_text(" ", &mut out),
            _ => {}
        }
        if !UNSEEN.contains(&&*name) {
            push_text(text, &mut out);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    #[test]
    fn tags_become_lines_and_links_stay() {
        let html = "<style>p {}</style><h1>A &amp;\n é</h1><ul><li><a href=\"https://a/?b&amp;c\">B</a><li>&lt;c&gt; &x;</ul>";
        assert_eq!(super::text_of(html), "A & é\n\n- B (https://a/?b&c)\n- <c> &x;\n\n");
    }
}
