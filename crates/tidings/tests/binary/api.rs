//! The parts of the client crate's `Api` that no command uses.

use crate::support::{Served, in_time, json};
use std::time::Duration;
use tidings_client::{
    ChannelSettings, ClassSettings, Client, Message, Nack, Order, Priority, SubscriptionSettings,
};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn pulled_events_read_as_streamed_ones_and_make_their_outputs_once() {
    let served = Served::start();
    let (api, (client, _)) =
        (served.api(), Client::connect(&served.client_settings()).await.unwrap());
    api.put_subscription("s", &SubscriptionSettings::new("in")).await.unwrap();
    assert!(api.pull("s", 5, Duration::ZERO).await.unwrap().is_empty());
    let deep = format!("{}{}", "[".repeat(128), "]".repeat(128));
    let mut sent = Vec::new();
    for body in [deep.as_bytes(), b"text", b"\xff", b""] {
        let published = client.publish(Message::new("in", body)).await.unwrap();
        sent.push((published.id, published.position, body));
    }
    let pulled = in_time(api.pull("s", 5, HOUR / 60)).await.unwrap();
    assert!(pulled.iter().map(|it| (it.id().into_owned(), it.position(), it.body())).eq(sent));
    assert!(pulled.iter().all(|it| it.deliveries() == Some(1) && it.subscriptions().count() == 0));

    let outputs = [Message::json("out", b"7")];
    for published in [1, 0] {
        let answer = api.ack_and_publish("s", pulled.receipts(), &outputs).await.unwrap();
        assert_eq!((answer.published, answer.duplicate), (published, published == 0));
    }
    assert_eq!(served.replay("out", 1, &[]).objects()[0]["data"], 7);
    assert_eq!(api.ack("s", pulled.receipts()).await.unwrap(), 0);
    assert_eq!(api.ack("s", ["forged"]).await.unwrap_err().code(), Some("invalid_receipt"));
}

#[tokio::test]
async fn an_event_that_is_given_back_comes_again_or_is_given_up() {
    let served = Served::start();
    let api = served.api();
    api.put_subscription("s", &SubscriptionSettings::new("t").dead_letter("dead")).await.unwrap();
    served.ask("pub t x --attribute id=it");
    for nack in [Nack::Retry, Nack::RetryAfter(Duration::from_millis(1)), Nack::GiveUp] {
        let pulled = api.pull("s", 1, HOUR / 60).await.unwrap();
        assert_eq!(api.nack("s", pulled.receipts(), nack).await.unwrap(), 1);
    }
    let verdict = api.why("s", "it").await.unwrap();
    assert_eq!((&*verdict.fate, verdict.event.len()), ("given_up", 1));
    assert_eq!(served.replay("dead", 1, &[]).objects()[0]["deaddeliveries"], 3);
}

#[tokio::test]
async fn every_setting_is_one_that_the_server_takes() {
    let served = Served::start();
    let api = served.api();
    let settings = SubscriptionSettings::new("t").filter("n > 1").dialect("tidings").start("1h");
    let settings = settings.ack_timeout(HOUR).max_deliveries(2).key("n").order(Order::Deadline);
    let status = api.put_subscription("s", &settings.lease(HOUR).description("d")).await.unwrap();
    assert_eq!(
        (status.filter.as_deref(), &json(&status.json)["lease"]),
        (Some("n > 1"), &"1h".into())
    );

    let settings = ChannelSettings::new("persistent").retention(HOUR).max_size(1 << 20).ttl(HOUR);
    api.put_template("t", &settings.priority(Priority::Low)).await.unwrap();
    let channel = api.put_channel("c", &ChannelSettings::new("t")).await.unwrap();
    assert_eq!(json(&channel.json)["max_size"], "1MiB");
    let class = api.put_class("c", &ClassSettings::new().priority(Priority::High)).await.unwrap();
    assert_eq!(api.classes().await.unwrap(), [class]);
    assert!(SubscriptionSettings::from_json("[]").is_err());
}

#[tokio::test]
async fn a_server_that_has_gone_is_a_fault_that_may_pass() {
    let served = Served::start();
    let proxy = crate::support::Proxy::to(&served.address);
    let api = tidings_client::Api::new(&tidings_client::Server::new(&proxy.address).unwrap());
    api.channels().await.unwrap();
    proxy.cut();
    assert!(in_time(api.channels()).await.unwrap_err().is_transient());
    proxy.mend(&served.address);
    in_time(api.channels()).await.unwrap();
}
