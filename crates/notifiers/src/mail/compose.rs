//! From a message to a letter, in text and in HTML.

use crate::escape::Markup;
use crate::summary::{Section, Summary};
use crate::template::Templates;
use crate::{context, shortened};
use tidings_broker::{Error, Message, Priority, SubscriptionFields, units};
use tidings_event::cloudevents::Writer;

const SUBJECT_BYTES_MAX: usize = 500;
/// A subscription may set these, and any that starts with `X-`.
const FREE_HEADERS: [&str; 6] =
    ["reply-to", "in-reply-to", "references", "importance", "priority", "keywords"];
const FAINT: &str = "color:#666;font-size:13px";

#[derive(Debug)]
pub(super) struct Letter {
    pub subject: String,
    pub headers: Vec<(String, String)>,
    pub text: String,
    pub html: String,
    /// The whole event, if the words leave some of it out.
    pub attachment: Option<Vec<u8>>,
}

pub(crate) struct Composer {
    /// The subscription's.
    name: String,
    templates: Templates,
    unsubscribe_link: String,
}

fn html(text: &str) -> String {
    Markup::Html.escaped(text).into()
}

fn page(content: &str) -> String {
    format!(
        "<!DOCTYPE html>\n<html><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\"></head>\n\
         <body style=\"font:15px/1.5 system-ui,sans-serif;max-width:640px;overflow-wrap:anywhere;word-break:break-word;margin:16px\">\n{content}\n</body></html>\n"
    )
}

fn paragraph(text: &str) -> String {
    format!("<div style=\"white-space:pre-wrap\">{}</div>\n", html(text))
}

fn section(Section { heading, text, rows }: &Section) -> String {
    let row = |(name, value): &(String, String)| {
        format!(
            "<tr><th align=\"left\" valign=\"top\" style=\"padding:2px 16px 2px 0;min-width:6em\">{}</th><td style=\"white-space:pre-wrap\">{}</td></tr>\n",
            html(name),
            html(value)
        )
    };
    let table = (!rows.is_empty())
        .then(|| format!("<table>\n{}</table>\n", rows.iter().map(row).collect::<String>()));
    let text = (!text.is_empty()).then(|| paragraph(text));
    format!(
        "<p style=\"{FAINT};margin:20px 0 4px\">{}</p>\n{}{}",
        html(heading),
        text.unwrap_or_default(),
        table.unwrap_or_default()
    )
}

impl Composer {
    pub fn new(
        name: &str,
        fields: &SubscriptionFields,
        unsubscribe_link: &str,
    ) -> Result<Self, Error> {
        let others = [
            ("secret", fields.secret.is_some()),
            ("format", fields.format.is_some()),
            ("batch", fields.batch.is_some()),
        ];
        if let Some((field, _)) = others.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::Request(format!(
                "`{field}` is for webhooks, and not for mail; leave it out"
            )));
        }
        let templates = Templates::new(fields)?;
        for (header, _) in &templates.headers {
            let (lower, is_plain) = (header.to_ascii_lowercase(), |byte: u8| {
                byte.is_ascii_alphanumeric() || byte == b'-'
            });
            if !FREE_HEADERS.contains(&&*lower) && !lower.starts_with("x-")
                || !header.bytes().all(is_plain)
                || header.len() > 64
            {
                return Err(Error::Request(format!(
                    "mail can't have the header {}; it can have {}, and any that starts with X-",
                    units::quoted(header),
                    FREE_HEADERS.join(", ")
                )));
            }
        }
        Ok(Self { name: name.into(), templates, unsubscribe_link: unsubscribe_link.into() })
    }

    /// Of the asker's own words it has only names, so that it is of no use for spam.
    pub(super) fn request(&self, owner: &str, agree_link: &str) -> Letter {
        let asks = format!(
            "{} wants to send you notifications, under the name {}.",
            units::quoted(owner),
            units::quoted(&self.name)
        );
        let otherwise = "If you don't want them, ignore this mail. None are sent unless you agree.";
        Letter {
            subject: "Please confirm that you want these notifications".into(),
            headers: vec![("Auto-Submitted".into(), "auto-generated".into())],
            text: format!("{asks}\n\nTo agree, open this link:\n{agree_link}\n\n{otherwise}\n"),
            html: page(&format!(
                "<p>{}</p>\n<p><a href=\"{}\">Confirm the subscription</a></p>\n<p style=\"{FAINT}\">{}</p>",
                html(&asks),
                html(agree_link),
                html(otherwise)
            )),
            attachment: None,
        }
    }

    pub(super) fn compose(&self, message: &Message<'_>) -> Result<Letter, String> {
        let whole = context::of(message);
        let context = (!context::is_gap(message)).then_some(&whole);
        let (summary, mut attachment) =
            (Summary::of(&self.name, &whole, message.is_composed), None);
        let subject =
            self.templates.subject(context)?.map(|it| it.line()).filter(|it| !it.is_empty());
        let subject = shortened(subject.as_ref().unwrap_or(&summary.title), SUBJECT_BYTES_MAX);
        let (text, content) = match self.templates.body(context)? {
            Some(body) if body.looks_like_html() => {
                let content = body.text(Markup::Html);
                (super::untag::text_of(&content), content)
            }
            Some(body) => {
                let text = body.text(Markup::Plain);
                let content = paragraph(&text);
                (text, content)
            }
            None => {
                let mut note = "";
                if summary.is_cut {
                    let (event, stamp) = &message.events[0];
                    Writer::default().write(event, stamp, attachment.insert(Vec::new()));
                    note = "\n\nThis is not all. The whole event is attached.";
                }
                let sections: String = summary.sections.iter().map(section).collect();
                let content = format!(
                    "<h2 style=\"font-size:18px\">{}</h2>\n{sections}{}",
                    html(&subject),
                    paragraph(note)
                );
                (format!("{subject}\n\n{}{note}", summary.text()), content)
            }
        };
        let (link, why) = (
            &self.unsubscribe_link,
            format!("You get this by the subscription {}.", units::quoted(&self.name)),
        );
        let footer = format!(
            "<p style=\"{FAINT};margin-top:24px\">{} <a href=\"{}\">Unsubscribe</a></p>",
            html(&why),
            html(link)
        );
        let own = self.templates.header_values(context)?;
        let usual = [
            ("Auto-Submitted", "auto-generated".into()),
            ("List-Unsubscribe", format!("<{link}>")),
            ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click".into()),
        ];
        let importance =
            (message.priority >= Priority::High).then(|| ("Importance", "high".into()));
        Ok(Letter {
            subject,
            headers: usual
                .into_iter()
                .chain(importance)
                .chain(own)
                .map(|(name, value)| (name.into(), value))
                .collect(),
            text: format!("{}\n\n-- \n{why}\nTo unsubscribe: {link}\n", text.trim_end()),
            html: match content.to_ascii_lowercase().rfind("</body>") {
                Some(end) => [&content[..end], &footer, &content[end..]].concat(),
                None => page(&(content + &footer)),
            },
            attachment,
        })
    }

    pub fn preview(&self, message: &Message<'_>, is_html: bool) -> Result<Vec<u8>, String> {
        let letter = self.compose(message)?;
        let headers: String =
            letter.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        Ok(if is_html {
            letter.html
        } else {
            format!("Subject: {}\n{headers}\n{}", letter.subject, letter.text)
        }
        .into())
    }
}
