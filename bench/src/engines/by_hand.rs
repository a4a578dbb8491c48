//! What a good engineer would write for `accounts` alone: serde_json into a struct, a `HashMap` on
//! the account, and that account's rules checked in turn.
//!
//! It borrows its strings, skips the fields that no rule reads, uses a fast hash, keeps an account's
//! rules side by side, and tests the numbers before it follows a pointer.

use super::{Answers, Engine};
use crate::accounts::generate::Subscription;
use anyhow::Result;
use foldhash::HashMap;
use serde::Deserialize;
use std::borrow::Cow;

pub const NAME: &str = "by hand";

#[derive(Debug, Deserialize)]
pub struct Order<'a> {
    #[serde(borrow)]
    account: Cow<'a, str>,
    price: f64,
    quantity: u32,
    #[serde(borrow)]
    path: Cow<'a, str>,
    #[serde(borrow)]
    region: Cow<'a, str>,
    #[serde(borrow)]
    status: Cow<'a, str>,
}

/// A condition that is left out has bounds that everything meets, or is empty.
#[derive(Debug)]
struct Rule {
    id: u32,
    quantity_min: u32,
    price_min: f64,
    price_max: f64,
    prefix: Box<str>,
    regions: Box<[Box<str>]>,
    statuses: Box<[Box<str>]>,
}

impl Rule {
    #[inline]
    fn matches(&self, order: &Order<'_>) -> bool {
        let among =
            |set: &[Box<str>], text: &str| set.is_empty() || set.iter().any(|one| **one == *text);
        (self.price_min..=self.price_max).contains(&order.price)
            && order.quantity >= self.quantity_min
            && (self.prefix.is_empty() || order.path.starts_with(&*self.prefix))
            && among(&self.regions, &order.region)
            && among(&self.statuses, &order.status)
    }
}

#[derive(Debug, Default)]
pub struct ByHand {
    accounts: HashMap<Box<str>, Vec<Rule>>,
}

impl ByHand {
    pub fn build(subscriptions: impl Iterator<Item = Subscription>) -> Self {
        let mut this = Self::default();
        for (subscription, id) in subscriptions.zip(0..) {
            let (price_min, price_max) = subscription.price().unwrap_or((f64::MIN, f64::MAX));
            this.accounts.entry(subscription.account().into()).or_default().push(Rule {
                id,
                quantity_min: subscription.quantity_min().unwrap_or(0),
                price_min,
                price_max,
                prefix: subscription.prefix().unwrap_or_default().into(),
                regions: subscription.regions().map(Box::from).collect(),
                statuses: subscription.statuses().map(Box::from).collect(),
            });
        }
        this
    }
}

impl Engine for ByHand {
    fn answer(&mut self, events: &[Vec<u8>], answers: &mut Answers) -> Result<()> {
        for body in events {
            // One check of the whole text's UTF-8 is cheaper than serde_json's one for each string.
            let order: Order<'_> = serde_json::from_str(std::str::from_utf8(body)?)?;
            for rule in self.accounts.get(&*order.account).into_iter().flatten() {
                if rule.matches(&order) {
                    answers.push(rule.id);
                }
            }
            answers.end_event();
        }
        Ok(())
    }
}
