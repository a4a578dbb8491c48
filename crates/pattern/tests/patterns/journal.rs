//! What a run keeps on disk stays in proportion to what it holds.

use crate::support::{Driver, SECOND_US};
use fastrand::Rng;
use serde_json::{Value, json};
use std::sync::Arc;
use tidings_pattern::{Journal, Run};

const UNPAID: &str = "(s = 'a') WITHOUT (s = 'b') WITHIN 1d BY k";
const DAY_US: i64 = 86_400 * SECOND_US;

fn publish(driver: &mut Driver, step: &str, key: usize) {
    let body = format!(r#"{{"s":"{step}","k":{key},"pad":"{:400}"}}"#, "");
    driver.publish(driver.now_us + 1000, &body);
}

fn with_open_orders(count: usize) -> Driver {
    let mut driver = Driver::new(UNPAID, &Value::Null);
    (0..count).for_each(|key| publish(&mut driver, "a", key));
    driver.save();
    driver
}

/// Pays a few orders and opens as many before each save, and then checks that just the open ones fire.
fn churn(saves_between_restarts: usize) {
    const OPEN: usize = 400;
    let (mut driver, mut rng) = (with_open_orders(OPEN), Rng::with_seed(1));
    let (mut open, mut keys) = (Vec::from_iter(0..OPEN), OPEN..);
    let live_bytes = driver.disk_bytes();
    for round in 1..=400 {
        // Half of the keys never change, so only a sweep keeps them.
        for key in keys.by_ref().take(10) {
            let paid = std::mem::replace(&mut open[rng.usize(..OPEN / 2)], key);
            publish(&mut driver, "b", paid);
            publish(&mut driver, "a", key);
        }
        if round % saves_between_restarts == 0 {
            driver.restart()
        } else {
            driver.save()
        }
        let bytes = driver.disk_bytes();
        assert!(bytes < 7 * live_bytes, "round {round}: {bytes} bytes for {live_bytes}");
    }
    driver.restart();
    driver.advance(2 * DAY_US);
    let fired = driver.told.iter().map(|told| told.data["key"]["k"].as_u64().unwrap() as usize);
    open.sort_unstable();
    assert_eq!(fired.collect::<Vec<_>>(), open);
}

#[test]
fn it_stays_bounded_under_churn() {
    churn(usize::MAX);
}

#[test]
fn it_stays_bounded_if_restarts_come_more_often_than_a_sweep_ends() {
    churn(4);
}

#[test]
fn a_save_costs_about_what_has_changed() {
    let mut driver = with_open_orders(2000);
    let (before_bytes, pages) = (driver.disk_bytes(), driver.pages.len());
    assert!(pages > 1 && driver.pages.values().all(|page| page.len() < 260 << 10));
    publish(&mut driver, "a", 7);
    assert_eq!(driver.run.unsaved(), 1);
    driver.save();
    assert!(driver.disk_bytes() - before_bytes < 2000);
}

#[test]
fn the_room_of_a_burst_is_given_back() {
    let mut driver = with_open_orders(2000);
    driver.advance(2 * DAY_US);
    driver.save();
    assert_eq!((driver.told.len(), driver.run.size_bytes()), (2000, 0));
    assert!(driver.disk_bytes() < 10_000);

    publish(&mut driver, "a", 1);
    driver.restart();
    assert_eq!(driver.run.totals().keys, 1);
    assert!(driver.disk_bytes() < 1000);
}

#[test]
fn saves_with_no_change_do_not_pile_up() {
    let mut driver = with_open_orders(1);
    (0..1000).for_each(|_| driver.save());
    assert!(driver.disk_bytes() < 3000);
}

#[test]
fn a_downtime_is_not_lost_if_it_is_saved_before_its_timers_have_run() {
    let mut driver = Driver::new("SILENCE FOR 10s", &Value::Null);
    driver.run.resume(100 * SECOND_US);
    driver.restart();
    driver.advance(200 * SECOND_US);
    assert_eq!(Vec::from_iter(driver.told.iter().map(|told| told.time_us)), [110 * SECOND_US]);
}

#[test]
fn a_page_that_is_cut_within_a_cell_is_refused() {
    let pattern = "(SUM(v) > 1) OVER 1m OR (v > 0) TIMES 9 WITHIN 1m BY k";
    let mut driver = Driver::new(pattern, &json!({"repeat": "1h"}));
    (0..3).for_each(|second| driver.publish(second * SECOND_US, r#"{"k": 1, "v": 1}"#));
    driver.save();
    let page = &driver.pages[&0];
    let keys_read = |length: usize| {
        let mut run = Run::new(Arc::clone(driver.run.rule()), 1, None);
        let mut journal = Journal::default();
        journal.read(&mut run, 0, &page[..length])?;
        journal.open(&mut run);
        Some(run.totals().keys)
    };
    // The head alone is a page too.
    assert_eq!(Vec::from_iter((0..=page.len()).filter_map(keys_read)), [0, 1]);
}
