//! `tidings sub --subscription` and `tidings why --subscription`.

use crate::support::{Proxy, Served, command};

fn with_events(count: usize) -> Served {
    let served = Served::start();
    served.say("subscriptions add s --topic t --ack-timeout 1h").is(0, "");
    served.run(&["pub", "t", "--file", "-"], numbers(0..count)).objects();
    served
}

fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|n| format!("{n}\n")).collect()
}

#[test]
fn it_takes_no_more_than_its_count_and_acknowledges_what_it_printed() {
    let served = with_events(5);
    served.say("sub --subscription s --count 0").is(0, "");
    served.say("sub --subscription s --count 2 --body").is(0, "0\n1\n");
    let status = served.ask("subscriptions show s --json");
    assert_eq!((&status["acknowledged"], &status["in_flight"]), (&2.into(), &0.into()));
    served.say("sub --subscription s --count 2 --body --no-ack").is(0, "2\n3\n");
    let events = served.say("sub --subscription s --count 3 --window 1").objects();
    assert_eq!(events.iter().map(|it| &it["deliveries"]).collect::<Vec<_>>(), [2, 2, 1]);
}

#[test]
fn what_could_not_be_printed_is_not_acknowledged() {
    let served = with_events(1);
    let (_, writer) = std::io::pipe().unwrap();
    let args = ["sub", "--subscription", "s", "--server", &served.address];
    assert_eq!(command(&args).stdout(writer).output().unwrap().status.code(), Some(0));
    served.say("sub --subscription s --count 1 --body").is(0, "0\n");
}

#[test]
fn a_gap_is_not_counted() {
    let served = with_events(0);
    served.ask("pub t stale --attribute expirytime=2001-01-01T00:00:00Z");
    let subscriber = served.spawn(&["sub", "--subscription", "s", "--count", "1", "--body"]);
    subscriber.until_it_says("gap: missed 1 event: they expired");
    served.ask("pub t fresh");
    subscriber.finish().is(0, "fresh\n");
}

#[test]
fn each_event_is_printed_once_across_kills_of_the_server() {
    let mut served = with_events(600);
    let proxy = Proxy::to(&served.address);
    let args = ["sub", "--subscription=s", "--count=603", "--window=10", "--body", "--server"];
    let subscriber = served.spawn(&[&args[..], &[&proxy.address]].concat());
    let mut printed = String::new();
    for round in 0..3 {
        printed.extend((0..50).map(|_| subscriber.line()));
        served.process.kill();
        proxy.cut();
        served = served.crash();
        served.ask(&format!("pub t {}", 600 + round));
        proxy.mend(&served.address);
    }
    let finished = subscriber.finish();
    assert_eq!((finished.status, printed + &finished.stdout), (Some(0), numbers(0..603)));
    assert_eq!(served.crash().ask("subscriptions show s --json")["pending"], 0);
}

#[test]
fn it_ends_with_its_subscription_and_takes_no_selection_of_its_own() {
    let served = with_events(0);
    served.say("sub --subscription nobody").is(2, "").says("nobody");
    for line in
        ["sub", "sub t --subscription s", "sub --subscription s --from 1h", "sub t --no-ack"]
    {
        served.say(line).is(2, "").says("Usage");
    }
    let subscriber = served.spawn(&["sub", "--subscription", "s"]);
    subscriber.until_it_says("Subscribed");
    served.say("subscriptions remove s").is(0, "");
    subscriber.finish().is(2, "").says("error: ");
}

#[test]
fn why_tells_the_fate_and_draws_a_filter_as_it_does_for_a_file() {
    let served = Served::start();
    let (filter, body) = ("n > 1 AND (m = 2 OR n = 0)", r#"{"n":0}"#);
    served.run(&["subscriptions", "add", "s", "--where", filter], "").is(0, "");
    served.publish(&["t", body, "--attribute", "id=a&b"]);
    let (asked, offline) =
        (served.say("why --subscription s a&b"), served.run(&["why", filter], body));
    let (sentence, drawing) = asked.stdout.split_once('\n').unwrap();
    assert!(sentence.starts_with("filtered: it fails the filter"), "{sentence}");
    assert_eq!(drawing, offline.stdout.split_once('\n').unwrap().1);

    served.ask("pub t {\"n\":2,\"m\":2} --attribute id=good");
    assert_eq!(served.ask("why --subscription s good --json")["fate"], "waiting");
    served.ask("sub --subscription s --count 1");
    assert!(served.say("why --subscription s good").stdout.starts_with("acknowledged: "));
    served.say("why --subscription s unheard").is(2, "").says("no kept event");
}
