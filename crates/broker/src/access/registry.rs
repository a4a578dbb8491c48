//! Tokens, roles, bans and hooks, all in memory, and the principals that have been made of them.

use super::grant::{Claims, Grant, Verb};
use super::hooks::HookRow;
use super::password::Passwords;
use super::sign_in::{Digest, digest};
use super::tokens::TokenRow;
use super::{
    ANONYMOUS, GrantFields, Identity, OPERATOR, Principal, Quotas, RoleFields, Usage, audit,
};
use crate::receipt::Signer;
use crate::tables::{self, BANS, HOOKS, ROLES, TOKENS};
use crate::{Core, Error, durable, feedback};
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tidings_event::Publisher;
use tidings_event::body::Paths;
use tidings_filter::Constant;
use tidings_store::Contents;

/// The notices that an owner gets of its own subscriptions and observers.
const OWN_NOTICES: [&str; 5] = [
    "$tidings/subscriptions/*",
    "$tidings/dead-letters/*",
    "$tidings/gap",
    "$tidings/subscribers",
    "$tidings/observers/*",
];

/// What a server's settings say of access.
#[derive(Clone, Default)]
pub struct Policy {
    /// Without this, a client that shows no credential is the operator, unless the operator has a token.
    pub needs_sign_in: bool,
    /// The operator's token, in place of any that is stored.
    pub admin_token: Option<String>,
    pub issuers: Vec<Issuer>,
    /// In place of [`Quotas::USUAL`].
    pub quotas: Quotas,
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Policy").field("issuers", &self.issuers).finish_non_exhaustive()
    }
}

/// Somebody outside whose word is taken for who a client is. Its principals are named `NAME:SUBJECT`.
#[derive(Debug, Clone, Default)]
pub struct Issuer {
    pub name: String,
    /// Of all its principals.
    pub roles: Vec<String>,
    /// The keys that lead to a claim which lists more.
    pub roles_claim: Vec<String>,
}

impl Issuer {
    /// A group that happens to be called `operator` elsewhere must not make its members that here.
    fn roles_of(&self, claims: &Claims) -> Vec<String> {
        let first = self.roles_claim.first().and_then(|key| claims.get(key));
        let claim = self.roles_claim.iter().skip(1).fold(first, |value, key| value?.get(key));
        let named: Vec<&str> = match claim {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(names)) => names.split(' ').collect(),
            _ => Vec::new(),
        };
        let named = named.into_iter().filter(|name| *name != OPERATOR).map(String::from);
        self.roles.iter().cloned().chain(named).collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct Rows {
    pub tokens: BTreeMap<String, TokenRow>,
    /// The name of each secret's token.
    pub names: HashMap<Digest, String>,
    pub roles: BTreeMap<String, RoleFields>,
    /// Since when.
    pub bans: BTreeMap<String, i64>,
    pub hooks: BTreeMap<String, HookRow>,
}

impl Rows {
    pub fn set_token(&mut self, name: &str, row: Option<TokenRow>) {
        for old in self.tokens.remove(name).iter().flat_map(|old| &old.secrets) {
            self.names.remove(&old.digest);
        }
        if let Some(row) = row {
            self.names
                .extend(row.secrets.iter().map(|secret| (secret.digest.clone(), name.into())));
            self.tokens.insert(name.into(), row);
        }
    }
}

/// Its locks are taken in the order of its fields. Only `changing` is held across other work.
#[derive(Debug)]
pub(crate) struct Access {
    /// Written from the start of a change until durable subscriptions obey it.
    pub changing: RwLock<()>,
    pub(super) rows: RwLock<Rows>,
    principals: RwLock<HashMap<Identity, Arc<Principal>>>,
    usages: Mutex<HashMap<String, Arc<Usage>>>,
    /// The server's own, which is never ended.
    pub operator: Arc<Principal>,
    pub needs_sign_in: bool,
    pub(super) admin_token: Option<Digest>,
    pub(super) issuers: Vec<Issuer>,
    quotas: Quotas,
    signer: Signer,
    pub(super) passwords: Passwords,
    pub(super) refusals: audit::Refusals,
}

/// What an identity has been given, before its parameters are filled in.
#[derive(Default)]
struct Given<'a> {
    exists: bool,
    claims: Claims,
    roles: Vec<String>,
    token: Option<&'a TokenRow>,
}

fn everything() -> [Vec<Grant>; 4] {
    Verb::ALL.map(|verb| {
        let own = ["$tidings/**", "$feedback/**"].into_iter().filter(|_| verb == Verb::Subscribe);
        let people = matches!(verb, Verb::Publish | Verb::Subscribe).then_some("$people/**");
        ["**"]
            .into_iter()
            .chain(own)
            .chain(people)
            .filter_map(|topic| Grant::on(topic, None))
            .collect()
    })
}

fn operator(is_verified: bool) -> Principal {
    let (roles, issuer, claims, missing_claims, paths, quotas, usage, ended) = Default::default();
    let publisher = Publisher { principal: OPERATOR.into(), tenant: String::new() };
    Principal {
        identity: Identity::of_text(OPERATOR),
        publisher: is_verified.then(|| Arc::new(publisher)),
        roles,
        issuer,
        claims,
        missing_claims,
        is_unbounded: true,
        grants: everything(),
        paths,
        quotas,
        usage,
        ended,
    }
}

impl Access {
    pub fn has_token(&self, name: &str) -> bool {
        self.rows.read().tokens.contains_key(name)
    }

    pub fn load(stored: &dyn Contents, policy: Policy, signer: Signer) -> Result<Self, Error> {
        let mut rows = Rows {
            roles: tables::load_all(stored, ROLES)?,
            bans: tables::load_all(stored, BANS)?,
            hooks: tables::load_all(stored, HOOKS)?,
            ..Rows::default()
        };
        let tokens: Vec<(String, TokenRow)> = tables::load_all(stored, TOKENS)?;
        for (name, row) in tokens {
            rows.set_token(&name, Some(row));
        }
        let admin_token = policy.admin_token.as_deref().map(digest);
        let needs_sign_in = policy.needs_sign_in
            || admin_token.is_some()
            || !policy.issuers.is_empty()
            || rows.tokens.contains_key(OPERATOR);
        let (changing, principals, usages, passwords, refusals) = Default::default();
        Ok(Self {
            changing,
            rows: RwLock::new(rows),
            principals,
            usages,
            operator: Arc::new(operator(needs_sign_in)),
            needs_sign_in,
            admin_token,
            issuers: policy.issuers,
            quotas: policy.quotas.or(Quotas::USUAL),
            signer,
            passwords,
            refusals,
        })
    }

    /// The principal for which the server does something that was asked for earlier.
    pub fn owner(&self, stored: Option<&Identity>) -> Arc<Principal> {
        stored
            .map_or_else(|| Arc::clone(&self.operator), |identity| self.principal(identity.text()))
    }

    /// An identity's principal as it is now. One that is no longer known has no grants.
    pub fn principal(&self, identity: &str) -> Arc<Principal> {
        let known = self.principals.read().get(identity).cloned();
        known.unwrap_or_else(|| self.principal_by(&self.rows.read(), identity))
    }

    /// As [`Self::principal`], but not kept, since each change looks through all that are.
    pub(super) fn glimpse(&self, identity: &str) -> Principal {
        self.resolve(&self.rows.read(), Identity::of_text(identity))
    }

    /// While the rows are held, no change can pass it by.
    pub(super) fn principal_by(
        &self,
        rows: &RwLockReadGuard<'_, Rows>,
        identity: &str,
    ) -> Arc<Principal> {
        let known = self.principals.read().get(identity).cloned();
        known.unwrap_or_else(|| {
            let new = Arc::new(self.resolve(rows, Identity::of_text(identity)));
            Arc::clone(self.principals.write().entry(new.identity.clone()).or_insert(new))
        })
    }

    /// The usage that an owner's subscriptions and events count toward, if it is in memory.
    pub fn usage_of(&self, owner: &str) -> Option<Arc<Usage>> {
        let rows = self.rows.read();
        let issuer = rows.tokens.get(owner).and_then(|row| row.issuer.as_deref());
        self.usages.lock().get(issuer.unwrap_or(owner)).cloned()
    }

    pub fn usages(&self) -> Vec<Arc<Usage>> {
        self.usages.lock().values().cloned().collect()
    }

    fn given<'a>(&self, rows: &'a Rows, identity: &Identity) -> Given<'a> {
        let name = identity.name();
        if let Some((issuer, _)) = name.split_once(':') {
            let issuer = self.issuers.iter().find(|it| it.name == issuer);
            let Some(issuer) = issuer.filter(|_| !rows.bans.contains_key(name)) else {
                return Given::default();
            };
            let claims = identity.claims();
            return Given { exists: true, roles: issuer.roles_of(&claims), claims, token: None };
        } else if name == ANONYMOUS {
            return Given { exists: true, roles: vec![ANONYMOUS.into()], ..Given::default() };
        }
        let Some(token) = rows.tokens.get(name) else { return Given::default() };
        let (claims, roles) = (token.fields.claims.clone(), token.fields.roles.clone());
        let (claims, roles) = (claims.unwrap_or_default(), roles.unwrap_or_default());
        Given { exists: true, claims, roles, token: Some(token) }
    }

    /// One that nobody can sign in as, and that has just these rights. It is its own tenant.
    pub fn of_rights(&self, name: &str, rights: &RoleFields) -> Principal {
        let publisher = Some(Arc::new(Publisher { principal: name.into(), tenant: name.into() }));
        Principal {
            publisher,
            ..self.resolve_with(&self.rows.read(), Identity::of_text(name), Some(rights))
        }
    }

    fn resolve(&self, rows: &RwLockReadGuard<'_, Rows>, identity: Identity) -> Principal {
        self.resolve_with(rows, identity, None)
    }

    fn resolve_with(
        &self,
        rows: &RwLockReadGuard<'_, Rows>,
        identity: Identity,
        rights: Option<&RoleFields>,
    ) -> Principal {
        let name = identity.name();
        if name == OPERATOR {
            return operator(true);
        }
        let Given { exists, mut claims, mut roles, token } = self.given(rows, &identity);
        let issuer = token.and_then(|row| row.issuer.clone());
        let bound = issuer.as_ref().map(|issuer| self.principal_by(rows, issuer));
        if let Some(bound) = &bound {
            claims = bound.claims.clone();
        }
        if token.is_some() {
            claims.insert("sub".into(), name.into());
        }
        let is_unbounded = roles.iter().any(|role| role == OPERATOR);
        let held: Vec<&RoleFields> =
            roles.iter().filter_map(|role| rows.roles.get(role)).chain(rights).collect();
        let lists = token.map(|row| row.fields.grants()).into_iter();
        let lists: Vec<[&[GrantFields]; 4]> =
            lists.chain(held.iter().map(|it| it.grants())).collect();
        let mut missing_claims = <[BTreeSet<String>; 4]>::default();
        let mut grants = Verb::ALL.map(|verb| {
            let given = lists.iter().flat_map(|list| list[verb as usize]);
            let mut note = |claim| missing_claims[verb as usize].insert(claim);
            let own =
                given.filter_map(|fields| Grant::bind(fields, &claims).map_err(&mut note).ok());
            let Some(bound) = &bound else { return own.collect() };
            let caps = bound.grants(Verb::Administer);
            own.flat_map(|it| caps.iter().filter_map(move |cap| it.within(cap))).collect::<Vec<_>>()
        });
        if is_unbounded {
            grants = everything();
        } else if exists {
            grants[Verb::Subscribe as usize].extend(self.own_grants(name));
        }
        let mut paths: Option<Paths> = None;
        for filter in grants.iter().flatten().filter_map(|grant| grant.filter.as_ref()) {
            filter.body_paths(&mut |path| _ = paths.get_or_insert_default().want(path.keys()));
        }
        let read = |fields| Quotas::read(fields).unwrap_or_default();
        let of_roles = held
            .iter()
            .map(|role| read(role.quotas.as_ref()))
            .fold(Quotas::default(), Quotas::most);
        let own = read(token.and_then(|row| row.fields.quotas.as_ref())).or(of_roles);
        let (quotas, usage) = match &bound {
            Some(bound) => (bound.quotas, Arc::clone(&bound.usage)),
            None => (
                if is_unbounded { own } else { own.or(self.quotas) },
                Arc::clone(self.usages.lock().entry_ref(name).or_default()),
            ),
        };
        roles.extend(bound.iter().flat_map(|bound| bound.roles.clone()));
        let tenant = match claims.get("tenant") {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => String::new(),
        };
        let publisher = Some(Arc::new(Publisher { principal: name.into(), tenant }));
        let ended = Default::default();
        Principal {
            identity,
            publisher,
            roles,
            issuer,
            claims,
            missing_claims,
            is_unbounded,
            grants,
            paths,
            quotas,
            usage,
            ended,
        }
    }

    /// What every principal may read: the answers to its events, and the notices of its subscriptions.
    fn own_grants(&self, name: &str) -> impl Iterator<Item = Grant> {
        let answers = Grant::on(&feedback::topics_of(&self.signer, name), None);
        let is_own = format!("owner = {}", Constant::Text(name.into()));
        let notices = OWN_NOTICES.into_iter().filter(move |_| name != ANONYMOUS);
        answers.into_iter().chain(notices.filter_map(move |it| Grant::on(it, Some(is_own.clone()))))
    }

    /// Forgets the principals that nothing uses.
    pub fn tidy(&self, steady_us: i64) {
        self.principals.write().retain(|_, principal| Arc::strong_count(principal) > 1);
        self.passwords.tidy(steady_us);
        self.usages.lock().retain(|_, it| Arc::strong_count(it) > 1 || !it.is_spent(steady_us));
    }
}

/// Puts in force a change that has been written, under the lock `changing`. `cause` gives the reason
/// for each principal that it ends.
pub(super) fn enforce(
    core: &Core,
    change: impl FnOnce(&mut Rows),
    cause: impl Fn(&Principal) -> Option<Error>,
) -> Result<(), Error> {
    {
        let rows = &mut *core.access.rows.write();
        change(rows);
        core.access.principals.write().retain(|_, principal| {
            let Some(cause) = cause(principal) else { return true };
            // A tenant could otherwise clear its own debts, by changing a token that it issued.
            if principal.issuer.is_none() {
                principal.usage.forgive();
            }
            let _ = principal.ended.set(cause);
            false
        });
    }
    durable::regrant(core)
}
