//! The links that this broker is to make, and how the last attempt at each went.

use super::ticket::{Role, Ticket};
use super::{directory, domains, edges};
use crate::draft::Draft;
use crate::limits::{DIAL_BYTES_MAX, DIALS_MAX};
use crate::tables::{LINKS, load_all, owned_key};
use crate::{Broker, Error, units};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use tidings_routing::LinkSettings;
use tidings_store::Contents;
use tokio::sync::watch;
use url::Url;

const USUAL_PORT: u16 = 7410;
/// Before a domain's name, in place of the URL of a link to the border that DNS names.
const BY_NAME: &str = "dns:";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkFields {
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// In milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compress: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The other domain whose border it leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// It leads to this edge's parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
}

/// A link to make, as it was checked.
#[derive(Clone, PartialEq)]
pub struct Dial {
    /// With `http` or `https`, and no `/` at its end.
    pub url: String,
    pub token: Option<String>,
    cost: Option<f64>,
    compresses: bool,
    pub(super) description: Option<String>,
    pub(super) domain: Option<String>,
    pub is_parent: bool,
    pub(super) ticket: Option<Ticket>,
    /// It is from the settings, and is not stored.
    is_given: bool,
}

impl std::fmt::Debug for Dial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dial").field("url", &self.url).finish_non_exhaustive()
    }
}

/// The fault doesn't repeat the text, which may hold a secret.
pub(super) fn normal_url(text: &str) -> Result<String, Error> {
    let refuse = |cause: &str| {
        Error::Request(format!("a link's URL {cause}; write it as in http://HOST:7410"))
    };
    let has_scheme = text.contains("://");
    let mut url = Url::parse(&if has_scheme { text.into() } else { format!("http://{text}") })
        .map_err(|it| refuse(&format!("is wrong: {it}")))?;
    let scheme = match url.scheme() {
        "http" | "ws" => "http",
        "https" | "wss" => "https",
        _ => return Err(refuse("must start with http:// or https://")),
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::Request(
            "a link's URL takes no name or password; give the link a token".into(),
        ));
    } else if url.query().is_some() || url.fragment().is_some() {
        return Err(refuse("takes no `?` or `#`"));
    }
    let port = url.port().or((!has_scheme && !text.ends_with(":80")).then_some(USUAL_PORT));
    url.set_scheme(scheme).and(url.set_port(port)).map_err(|()| refuse("has no host"))?;
    Ok(url.as_str().trim_end_matches('/').into())
}

impl Dial {
    pub fn new(fields: LinkFields) -> Result<Self, Error> {
        let refuse = |detail: &str| Err(Error::Request(detail.into()));
        crate::catalogue::check_notes(&fields.description, &None)?;
        if fields.ticket.as_ref().is_some_and(|it| it.len() > 2 * DIAL_BYTES_MAX) {
            return refuse("a ticket is over the limit of 16 KiB");
        }
        let ticket = fields.ticket.as_deref().map(Ticket::read).transpose()?;
        let domain = ticket.as_ref().and_then(|it| Some(it.host.clone()?.0)).or(fields.domain);
        let domain = domain.map(|it| domains::normal_name(&it)).transpose()?;
        let by_name = domain.as_ref().map(|it| [BY_NAME, it].concat());
        let token = fields.token.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let is_parent =
            fields.parent == Some(true) || ticket.as_ref().is_some_and(Ticket::is_for_edge);
        let Some(url) = fields.url.or(ticket.as_ref().map(|it| it.url.clone())).or(by_name.clone())
        else {
            return refuse("the field `url` is missing; add it");
        };
        if domain.is_some() && (is_parent || token.is_some()) {
            return refuse(
                "a link to a `domain` goes by the two borders' keys, and takes no `token` or `parent`",
            );
        }
        if url.len().max(token.as_ref().map_or(0, String::len)) > DIAL_BYTES_MAX {
            return refuse("a link's URL or token is over the limit of 16 KiB");
        } else if token.as_ref().is_some_and(|it| !it.bytes().all(|it| it.is_ascii_graphic())) {
            return refuse("a link's token has a sign that no token has");
        } else if fields.cost.is_some_and(|it| !(0.001..=3_600_000.0).contains(&it)) {
            return refuse(
                "a link's `cost` is from 0.001 to 3600000, and counts as so many milliseconds",
            );
        }
        Ok(Self {
            url: if by_name.as_ref() == Some(&url) { url } else { normal_url(&url)? },
            domain,
            is_parent,
            ticket,
            token,
            cost: fields.cost,
            compresses: fields.compress.unwrap_or(false),
            description: fields.description,
            is_given: false,
        })
    }

    /// The domain whose border is to be looked up in DNS, if it has no URL.
    pub fn looked_up(&self) -> Option<&str> {
        self.url.strip_prefix(BY_NAME)
    }

    pub(super) fn settings(&self) -> LinkSettings {
        LinkSettings {
            cost: self.cost.map(|it| (it * 1000.0).round() as u32),
            compresses: self.compresses,
            peer: None,
        }
    }

    fn row(&self) -> LinkFields {
        let Self { url, token, cost, compresses, description, domain, is_parent, ticket, .. } =
            self.clone();
        LinkFields {
            url: Some(url),
            token,
            cost,
            compress: compresses.then_some(true),
            description,
            domain,
            parent: is_parent.then_some(true),
            ticket: ticket.map(|it| it.text()),
        }
    }
}

/// How an attempt ended.
#[derive(Debug, Clone, Default)]
pub(super) struct Attempt {
    /// As it last said.
    pub peer: Option<String>,
    pub detail: String,
    pub is_refused: bool,
}

#[derive(Debug)]
pub(super) struct Dials {
    /// By URL.
    pub all: watch::Sender<BTreeMap<String, Dial>>,
    pub attempts: Mutex<BTreeMap<String, Attempt>>,
    pub attempts_made: AtomicU64,
    changing: Mutex<()>,
}

impl Dials {
    pub fn load(stored: &dyn Contents) -> Result<Self, Error> {
        let rows: Vec<(String, LinkFields)> = load_all(stored, LINKS)?;
        let all = rows
            .into_iter()
            .map(|(url, fields)| Ok((url, Dial::new(fields)?)))
            .collect::<Result<_, Error>>()?;
        Ok(Self {
            all: watch::Sender::new(all),
            attempts: Mutex::default(),
            attempts_made: AtomicU64::new(1),
            changing: Mutex::default(),
        })
    }
}

/// An edge has one link.
fn insert(all: &mut BTreeMap<String, Dial>, dial: Dial) {
    all.retain(|_, _| !dial.is_parent);
    all.insert(dial.url.clone(), dial);
}

impl Broker {
    /// The links to make, as they change.
    pub fn dials(&self) -> watch::Receiver<BTreeMap<String, Dial>> {
        self.core.network.dials.all.subscribe()
    }

    /// Adds a link from the settings, which lasts until the broker stops.
    pub fn dial(&self, dial: Dial) -> Result<(), Error> {
        let dial = self.fitted(Dial { is_given: true, ..dial })?;
        self.core.network.dials.all.send_modify(|all| insert(all, dial));
        Ok(())
    }

    /// Adds the link that a ticket leads to, unless it has joined with that before. This blocks.
    pub fn join(&self, ticket: &Ticket) -> Result<(), Error> {
        if self.dials().borrow().values().any(|it| it.ticket.as_ref() == Some(ticket)) {
            return Ok(());
        }
        self.put_link(LinkFields { ticket: Some(ticket.text()), ..LinkFields::default() }).map(drop)
    }

    /// The URLs to try when a link's own gives no answer: for one that a ticket has made or that leads to a
    /// parent, the other entry points of the domain.
    pub fn spare_urls(&self, dial: &Dial) -> Vec<String> {
        let has_spares =
            dial.is_parent || dial.ticket.as_ref().is_some_and(|it| it.role == Role::Broker);
        let mut urls: Vec<_> = directory::entry_points(&self.core)
            .iter()
            .filter_map(|it| normal_url(it).ok())
            .collect();
        urls.retain(|it| has_spares && *it != dial.url);
        // Edges spread out. Other brokers all go to the same one, and so stay one network.
        urls.sort_unstable();
        urls.dedup();
        if dial.is_parent {
            fastrand::shuffle(&mut urls);
        }
        urls
    }

    /// Refuses a link that this broker can't have. An edge's has the ticket of its last.
    fn fitted(&self, mut dial: Dial) -> Result<Dial, Error> {
        let (core, network) = (&*self.core, &self.core.network);
        if dial.is_parent && !network.is_edge() {
            let detail = "this broker is no edge; start one on an empty folder, with --parent URL or --join TICKET";
            return Err(Error::Conflict(detail.into()));
        } else if !dial.is_parent && network.is_edge() {
            return Err(edges::alone());
        } else if let Some(invited) = dial.ticket.as_ref().and_then(|it| it.domain.as_ref()) {
            let own = domains::own_name(core)?;
            if invited != own {
                return Err(Error::Conflict(format!(
                    "the ticket is for the domain `{invited}`, and this is the border of `{own}`; give it to the other's"
                )));
            }
        } else if let Some(domain) = &dial.domain {
            domains::own_name(core).and(domains::key_of(core, domain))?;
        }
        let last = || network.dials.all.borrow().values().find_map(|it| it.ticket.clone());
        dial.ticket = dial.ticket.or_else(|| last().filter(|_| dial.is_parent));
        Ok(dial)
    }

    /// Takes note of why a link could not be made, or has ended.
    pub fn note_attempt(&self, url: &str, peer: Option<String>, detail: String, is_refused: bool) {
        let dials = &self.core.network.dials;
        if dials.all.borrow().contains_key(url) {
            let attempts = &mut *dials.attempts.lock();
            let attempt = attempts.entry(url.into()).or_default();
            *attempt = Attempt { peer: peer.or(attempt.peer.take()), detail, is_refused };
        }
    }

    /// Adds a link, or replaces the one with its URL, which it gives. This blocks.
    pub fn put_link(&self, fields: LinkFields) -> Result<String, Error> {
        self.administrator("a link")?;
        let (dial, dials) = (self.fitted(Dial::new(fields)?)?, &self.core.network.dials);
        if let Some((name, key)) = dial.ticket.as_ref().and_then(|it| it.host.as_ref()) {
            let (key, _turn) = (
                key.parse().map_err(|it: &str| Error::Request(it.into()))?,
                self.core.network.chores.changing.lock(),
            );
            domains::pin(Draft::begin(&self.core)?, &domains::normal_name(name)?, key)?;
        }
        let _turn = dials.changing.lock();
        let former = dials.all.borrow().get(&dial.url).and_then(|it| it.domain.clone());
        if let Some(domain) = former.filter(|_| dial.domain.is_none()) {
            return Err(Error::Conflict(format!(
                "that URL leads to the domain `{domain}`; give `domain` again, or first remove that link"
            )));
        } else if dials.all.borrow().len() >= DIALS_MAX
            && !dials.all.borrow().contains_key(&dial.url)
        {
            return Err(Error::Conflict(format!(
                "the limit of {DIALS_MAX} links is reached; remove one"
            )));
        }
        let (mut draft, url) = (Draft::begin(&self.core)?, dial.url.clone());
        for (old, _) in
            self.core.tables.scan(LINKS, &[], None, if dial.is_parent { DIALS_MAX } else { 0 })?
        {
            draft.delete(LINKS, &old);
        }
        draft.put(LINKS, &owned_key(&url), &dial.row());
        self.audit_if_signed_in(&mut draft, "link.put", json!({"url": url}));
        draft.write()?;
        dials.attempts.lock().remove(&url);
        dials.all.send_modify(|all| insert(all, dial));
        Ok(url)
    }

    /// Removes a link by its URL, or by the other broker's name. Gives whether the settings will bring it back at the next start. This blocks.
    pub fn delete_link(&self, which: &str) -> Result<bool, Error> {
        self.administrator("a link")?;
        let (dials, links) = (&self.core.network.dials, self.links()?);
        let named = links.iter().find(|it| it.peer.as_deref() == Some(which));
        let url = named.map_or_else(
            || {
                normal_url(which)
                    .ok()
                    .filter(|_| !which.starts_with(BY_NAME))
                    .or(Some(which.into()))
            },
            |it| it.url.clone(),
        );
        let Some(dial) = url.and_then(|url| dials.all.borrow().get(&url).cloned()) else {
            let which = units::quoted(which);
            return Err(match named {
                Some(_) => Error::Conflict(format!(
                    "the broker {which} makes that link; remove it there, or here revoke its token or expel it"
                )),
                None => Error::NotFound(format!("no link has the URL or the peer {which}")),
            });
        };
        self.remove_dial(&dial).map(|()| dial.is_given)
    }

    pub(super) fn remove_dial(&self, dial: &Dial) -> Result<(), Error> {
        let dials = &self.core.network.dials;
        let (_turn, mut draft) = (dials.changing.lock(), Draft::begin(&self.core)?);
        draft.delete(LINKS, &owned_key(&dial.url));
        self.audit_if_signed_in(&mut draft, "link.removed", json!({"url": dial.url}));
        draft.write()?;
        dials.all.send_modify(|all| _ = all.remove(&dial.url));
        dials.attempts.lock().remove(&dial.url);
        Ok(())
    }
}
