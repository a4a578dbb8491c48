//! E-mail, to one address.

mod compose;
mod relay;
mod untag;

pub(crate) use compose::Composer;
pub use relay::Relay;

use crate::{Burden, Notifiers};
use compose::Letter;
use futures_util::future::BoxFuture;
use lettre::Address;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Attachment, MultiPart};
use percent_encoding::percent_decode_str;
use std::future::ready;
use tidings_broker::{Destination, Ending, Error, Message, Outcome, Route, units};

pub(crate) struct Mail {
    relay: Relay,
    to: Address,
    composer: Composer,
    burden: Burden,
    /// Who asks for consent, and where it is given.
    owner: String,
    agree_link: String,
}

pub(crate) fn address(to: &str) -> Result<Address, Error> {
    let text = to.get("mailto:".len()..).filter(|text| !text.contains(['?', ',']));
    let text = text.and_then(|text| percent_decode_str(text.trim()).decode_utf8().ok());
    let text = text.filter(|text| !text.contains(char::is_control));
    text.and_then(|text| text.parse().ok()).ok_or_else(|| {
        Error::Request(format!(
            "`to` takes one address and no more, as in mailto:ops@example.com, not {}",
            units::quoted(to)
        ))
    })
}

impl Mail {
    pub fn new(all: &Notifiers, to: &str, route: &Route<'_>) -> Result<Self, Error> {
        let none = "this server sends no mail; its operator can start it with --smtp URL";
        Ok(Self {
            relay: all.relay.clone().ok_or_else(|| Error::Request(none.into()))?,
            to: address(to)?,
            composer: Composer::new(
                route.name,
                route.fields,
                &all.link("unsubscribe", route.withdraw_token),
            )?,
            burden: Burden::default(),
            owner: route.owner.unwrap_or("the operator").into(),
            agree_link: all.link("consent", route.agree_token),
        })
    }

    /// With an `id`, every attempt is the same message to a mail program.
    fn encoded(&self, letter: Letter, id: Option<&str>) -> Result<lettre::Message, String> {
        let (from, unique) = (&self.relay.from, format!("ask_{:032x}", fastrand::u128(..)));
        let mut builder = lettre::Message::builder()
            .from(from.clone())
            .to(self.to.clone().into())
            .subject(letter.subject)
            .message_id(Some(format!("<{}@{}>", id.unwrap_or(&unique), from.email.domain())));
        for (name, value) in letter.headers {
            let name = HeaderName::new_from_ascii(name).map_err(|it| it.to_string())?;
            builder =
                match &*name.to_ascii_lowercase() {
                    "reply-to" => builder.reply_to(
                        value.parse().map_err(|_| "the header `Reply-To` is not one address")?,
                    ),
                    // A folded link is no link.
                    "list-unsubscribe" => builder.raw_header(
                        HeaderValue::dangerous_new_pre_encoded(name, value.clone(), value),
                    ),
                    _ => builder.raw_header(HeaderValue::new(name, value)),
                };
        }
        let mut body = MultiPart::alternative_plain_html(letter.text, letter.html);
        if let Some(json) = letter.attachment {
            let kind = ContentType::parse("application/json").map_err(|it| it.to_string())?;
            body = MultiPart::mixed()
                .multipart(body)
                .singlepart(Attachment::new("event.json".into()).body(json, kind));
        }
        builder.multipart(body).map_err(|it| it.to_string())
    }

    fn post(&self, mail: Result<lettre::Message, Outcome>) -> BoxFuture<'static, Outcome> {
        match mail {
            Ok(mail) => Box::pin(self.relay.clone().send(mail)),
            Err(outcome) => Box::pin(ready(outcome)),
        }
    }
}

impl Destination for Mail {
    /// Many providers ignore dots, and whatever follows a `+`.
    fn recipient(&self) -> String {
        let user = self.to.user().split('+').next().unwrap_or_default().replace(['.', '"'], "");
        format!("mailto:{user}@{}", self.to.domain()).to_lowercase()
    }

    fn ask(&self) -> BoxFuture<'static, Outcome> {
        let mail = self.encoded(self.composer.request(&self.owner, &self.agree_link), None);
        self.post(mail.map_err(|detail| Outcome::new(Ending::Template, detail)))
    }

    fn send(&self, message: &Message<'_>) -> BoxFuture<'static, Outcome> {
        self.post(
            self.burden.compose(message, || {
                self.encoded(self.composer.compose(message)?, Some(message.id))
            }),
        )
    }
}
