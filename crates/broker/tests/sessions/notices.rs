//! What others are told of a session.

use crate::support::*;
use serde_json::json;
use std::ops::ControlFlow;
use tidings_broker::{PublishOptions, Start};

#[tokio::test]
async fn each_live_subscription_is_announced_and_no_feedback_topic_is_shown() {
    let rig = Rig::new();
    drop(rig.subscribe(on("unheard"), "now").await);
    let mut watcher = rig.subscribe(on("$tidings/subscribers"), "earliest").await;
    let mut session = rig.subscribe(selecting("a/*", "n > 1"), "now").await;
    for (id, selection) in
        [(1, on("$feedback/secret")), (2, selecting("b", "@topic != '$feedback/secret'"))]
    {
        session.subscribe(id, selection, Start::Now).await.unwrap();
        rig.broker.flush();
    }
    rig.read(on("past"), "earliest");
    session.unsubscribe(1).unwrap();
    drop(session);
    rig.broker.flush();

    let got = drain(&mut watcher);
    let told =
        |got: &Got| format!("{} {} {}", &got.kind[19..], got.data["topic"], got.data["where"]);
    let expected = [
        r#"joined "a/*" "n > 1""#,
        r#"joined "$feedback" null"#,
        r#"joined "b" "…""#,
        r#"left "$feedback" null"#,
        r#"left "a/*" "n > 1""#,
        r#"left "b" "…""#,
    ];
    assert_eq!(got.iter().map(told).collect::<Vec<_>>(), expected);
    assert!(got.iter().all(|one| one.data["connection"] == got[0].data["connection"]));
}

#[tokio::test]
async fn the_end_of_a_large_session_is_announced_in_batches() {
    let broker = tidings_broker::Broker::start(
        std::sync::Arc::new(tidings_store::MemoryStore::default()),
        Default::default(),
    );
    let broker = broker.unwrap();
    let (mut session, mut watcher) = (broker.session(), broker.session());
    for id in 0..1100 {
        session.subscribe(id, on("t"), Start::Now).await.unwrap();
    }
    watcher.subscribe(0, on("$tidings/subscribers"), Start::Now).await.unwrap();
    drop(session);
    let (mut events, mut batches) = (0, 0);
    while events < 1100 && watcher.ready().await {
        watcher.take(|delivery| {
            (events, batches) = (events + 1, batches + usize::from(delivery.index == 0));
            ControlFlow::Continue(())
        });
    }
    assert_eq!((events, batches), (1100, 2));
}

#[tokio::test]
async fn a_gap_is_told_to_others_and_only_once_to_its_subscriber() {
    let rig = Rig::new();
    let mut watcher = rig.subscribe(on("$tidings/gap"), "now").await;
    let mut session = rig.subscribe(on("t"), "now").await;
    session.subscribe(1, on("$tidings/**"), Start::Now).await.unwrap();
    let options = PublishOptions { ttl: Some("1s"), ..PublishOptions::default() };
    rig.publish_with(batch("t", 0..3, 0), options);
    rig.clock.pass(2 * SECOND_US);
    assert_eq!(brief(&drain(&mut session)), "expired:3");
    rig.broker.flush();
    assert_eq!(drain(&mut session), []);
    let [notice] = &drain(&mut watcher)[..] else { panic!("not one notice") };
    assert!(!notice.is_gap);
    assert_eq!(notice.data, json!({"reason": "expired", "count": 3, "connection": 2}));
}
