//! The limits on how many tokens, roles, bans and hooks a server has.

use crate::support::*;
use serde_json::json;
use std::sync::Arc;
use tidings_broker::limits::{BANS_MAX, HOOKS_MAX, ROLES_MAX, TOKENS_MAX};
use tidings_broker::{Broker, Error, Issuer, Options, Policy};
use tidings_store::MemoryStore;

type Make<'a> = &'a dyn Fn(&str) -> Result<(), Error>;

#[test]
fn each_kind_is_refused_past_its_limit() {
    let issuers = vec![Issuer { name: "corp".into(), ..Issuer::default() }];
    let access = Policy { issuers, ..Policy::default() };
    let options = Options { access, is_stepped: true, ..Options::default() };
    let broker = Broker::start(Arc::new(MemoryStore::default()), options).unwrap();
    let hook = || fields(json!({"topic": "a", "verify": "token"}));
    let kinds: [(usize, Make<'_>); 4] = [
        (ROLES_MAX, &|name| broker.put_role(name, Default::default()).map(drop)),
        (BANS_MAX, &|name| broker.ban(&format!("corp:{name}"))),
        (HOOKS_MAX, &|name| broker.put_hook(name, hook(), Some("s".into())).map(drop)),
        (TOKENS_MAX, &|name| broker.create_token(name, Default::default(), None).map(drop)),
    ];
    for (limit, make) in kinds {
        (0..limit).for_each(|number| make(&number.to_string()).unwrap());
        let refusal = make("more").unwrap_err().to_string();
        assert!(refusal.contains(&format!("limit of {limit} ")), "{refusal}");
    }
}
