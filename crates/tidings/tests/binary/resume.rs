//! Subscriptions through a proxy that breaks their connections.

use crate::support::{Proxy, Served, in_time, json};
use std::time::Duration;
use tidings_client::{Client, Follower, Message, Server, Subscription, Update};

#[test]
fn sub_gets_what_was_published_while_it_was_away() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    served.publish(&["t", "before"]);
    let subscriber = served.spawn(&["sub", "t", "--body", "--server", &proxy.address]);
    subscriber.until_it_says("Subscribed");
    // The first cut comes before any event has given it a position.
    for body in ["one\n", "two\n"] {
        proxy.cut();
        subscriber.until_it_says("trying again");
        served.publish(&["t", body]);
        proxy.mend(&served.address);
        assert_eq!(subscriber.line(), body);
    }
}

#[test]
fn cuts_in_the_middle_of_messages_lose_and_repeat_nothing() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    proxy.cut_each_after(3_000_001);
    let padding = "x".repeat(1000);
    let lines: String =
        (0..10_000).map(|n| format!("{{\"n\":{n},\"p\":\"{padding}\"}}\n")).collect();
    served.run(&["pub", "t", "--file", "-"], &lines).is(0, "{\"count\":10000}\n");
    let finished = served.replay("t", 10_000, &["--body", "--server", &proxy.address]);
    assert!(finished.says("Resumed").stdout == lines);
}

#[test]
fn a_restart_is_a_gap_that_does_not_count() {
    let (old, new) = (Served::start(), Served::start());
    let proxy = Proxy::to(&old.address);
    let args = ["sub", "t", "--count", "1", "--server", &proxy.address];
    let (whole, bodies) = (old.spawn(&args), old.spawn(&[&args[..], &["--body"]].concat()));
    whole.until_it_says("Subscribed");
    bodies.until_it_says("Subscribed");
    proxy.cut();
    new.publish(&["t", "after"]);
    proxy.mend(&new.address);

    bodies.finish().is(0, "after\n").says("the server was restarted");
    let finished = whole.finish();
    let events: Vec<_> = finished.says("gap: ").stdout.lines().map(json).collect();
    assert_eq!((&events[0]["type"], &events[1]["data"]), (&"tidings.gap".into(), &"after".into()));
}

#[tokio::test]
async fn a_silent_connection_is_given_up() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    let server = Server::new(&proxy.address).unwrap().silence_max(Duration::from_secs(2));
    let mut follower = Follower::start(&server, Subscription::new("t")).await.unwrap();
    proxy.silence();
    let (client, _) = Client::connect(&served.client_settings()).await.unwrap();
    let published = client.publish(Message::new("t", b"x")).await.unwrap();

    let update = in_time(follower.next()).await.unwrap();
    assert!(matches!(&update, Update::Interrupted(error) if error.is_transient()), "{update:?}");
    while !matches!(in_time(follower.next()).await.unwrap(), Update::Events(_)) {}
    assert_eq!(follower.position(), published.position);
}

#[tokio::test]
async fn a_client_whose_connection_broke_fails_every_call() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    let (client, mut events) =
        Client::connect(&Server::new(&proxy.address).unwrap()).await.unwrap();
    proxy.cut();
    for _ in 0..2 {
        assert!(in_time(client.publish(Message::new("t", b"x"))).await.unwrap_err().is_transient());
        assert!(in_time(events.next()).await.unwrap_err().is_transient());
    }
}

#[test]
fn sub_from_state_gives_the_values_and_then_the_changes_across_a_crash() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    served.ask("state set a old");
    served.ask("state set a one");
    let args = ["sub", "*", "--from=state", "--body", "--server", &proxy.address];
    let subscriber = served.spawn(&args);
    assert_eq!(subscriber.line(), "one\n");
    served.ask("state set b two");
    assert_eq!(subscriber.line(), "two\n");
    proxy.cut();
    let served = served.crash();
    served.ask("state set a three");
    proxy.mend(&served.address);
    assert_eq!(subscriber.line(), "three\n");
}

#[tokio::test]
async fn a_follower_that_is_cut_within_the_state_misses_none_of_it() {
    let served = Served::start();
    let proxy = Proxy::to(&served.address);
    let large = vec![b'x'; 1 << 20];
    for topic in ["a", "b", "c"] {
        served.api().set_state(Message::new(topic, &large), &Default::default()).await.unwrap();
    }
    proxy.cut_each_after(3 << 19);
    let server = Server::new(&proxy.address).unwrap();
    let mut follower =
        Follower::start(&server, Subscription::new("*").start("state")).await.unwrap();
    proxy.cut_each_after(usize::MAX);
    let mut topics = std::collections::BTreeSet::new();
    while topics.len() < 3 {
        if let Update::Events(delivery) = in_time(follower.next()).await.unwrap() {
            topics.extend(delivery.iter().map(|event| event.topic().to_owned()));
        }
    }
}
