//! The client crate.

use crate::support::{Served, in_time, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use tidings_client::{Batch, Client, Events, Message, Server, Subscription, SubscriptionId};

async fn connect(served: &Served) -> (Client, Events) {
    Client::connect(&served.client_settings()).await.unwrap()
}

/// The next `count` events, each as its body and its subscriptions.
async fn take(events: &mut Events, count: usize) -> Vec<(String, Vec<SubscriptionId>)> {
    let mut taken = Vec::new();
    while taken.len() < count {
        for event in in_time(events.next()).await.unwrap().iter() {
            let mut ids: Vec<_> = event.subscriptions().collect();
            ids.sort();
            taken.push((String::from_utf8(event.body().into()).unwrap(), ids));
        }
    }
    taken
}

#[tokio::test]
async fn an_events_accessors_agree_with_its_json() {
    let served = Served::start();
    let (client, mut events) = connect(&served).await;
    client.subscribe(&Subscription::new("a/*")).await.unwrap();
    let message = Message::json("a/b", b" 5 ").attributes(&[("colour", "red")]);
    let published = client.publish(message).await.unwrap();

    let delivery = in_time(events.next()).await.unwrap();
    let event = delivery.iter().next().unwrap();
    assert_eq!((delivery.len(), event.topic(), event.body()), (1, "a/b", &b" 5 "[..]));
    assert_eq!((&*event.id(), event.position()), (&*published.id, published.position));
    let mut line = Vec::new();
    event.write_json(&mut line);
    let written = json(str::from_utf8(&line).unwrap());
    assert_eq!((&written["data"], &written["colour"]), (&5.into(), &"red".into()));
    for (name, value) in written.as_object().unwrap() {
        assert_eq!(event.attribute(name).as_deref(), value.as_str(), "{name}");
    }
}

#[tokio::test]
async fn subscriptions_share_a_connection_and_change_one_by_one() {
    let served = Served::start();
    let (client, mut events) = connect(&served).await;
    let publish = async |body: &str| client.publish(Message::json("t", body.as_bytes())).await;
    let all = client.subscribe(&Subscription::new("t")).await.unwrap().id;
    let some = client.subscribe(&Subscription::new("t").filter("@body > 1")).await.unwrap().id;
    publish("1").await.unwrap();
    publish("2").await.unwrap();
    client.change(some, None, Some("@body > 3")).await.unwrap();
    let refused = client.change(some, None, Some("@body >")).await.unwrap_err();
    assert_eq!(refused.code(), Some("invalid_filter"));
    publish("3").await.unwrap();
    client.unsubscribe(all).await.unwrap();
    publish("-4").await.unwrap();
    client.change(some, None, Some("")).await.unwrap();
    publish("-5").await.unwrap();

    let expected = [("1", vec![all]), ("2", vec![all, some]), ("3", vec![all]), ("-5", vec![some])];
    assert_eq!(take(&mut events, 4).await, expected.map(|(body, ids)| (body.to_owned(), ids)));
    assert_eq!(client.unsubscribe(all).await.unwrap_err().code(), Some("unknown_subscription"));
}

#[tokio::test]
async fn pipelined_batches_keep_their_order_and_are_answered_after_the_client_is_dropped() {
    let served = Served::start();
    let (subscriber, mut events) = connect(&served).await;
    subscriber.subscribe(&Subscription::new("t")).await.unwrap();
    let bodies: Vec<String> = (0..50_000).map(|n| n.to_string()).collect();

    let (client, _) = connect(&served).await;
    let (mut batch, mut answers) = (Batch::new(), Vec::new());
    for chunk in bodies.chunks(100) {
        batch.clear();
        chunk.iter().for_each(|body| batch.push(Message::new("t", body.as_bytes())).unwrap());
        answers.push(client.send(&batch).await.unwrap());
    }
    drop(client);
    for answer in answers {
        assert_eq!(in_time(answer).await.unwrap().count, 100);
    }
    assert!(take(&mut events, bodies.len()).await.iter().map(|(body, _)| body).eq(&bodies));
}

#[tokio::test]
async fn publishing_without_reading_ones_own_events_does_not_deadlock() {
    let served = Served::start();
    let (client, mut events) = connect(&served).await;
    client.subscribe(&Subscription::new("t")).await.unwrap();
    // Far more than the client holds before it pauses, and than the sockets hold.
    let (body, count) = (vec![b'x'; 1 << 20], 32);
    for _ in 0..count {
        in_time(client.publish(Message::new("t", &body))).await.unwrap();
    }
    assert!(take(&mut events, count).await.iter().all(|(text, _)| text.as_bytes() == body));
}

#[tokio::test]
async fn what_is_refused_before_sending_has_a_code_and_spares_the_connection() {
    let served = Served::start();
    let (client, _) = connect(&served).await;
    let (mut batch, large) = (Batch::new(), vec![0; 16 << 20]);
    assert_eq!(batch.push(Message::json("t", b"{")).unwrap_err().code(), Some("invalid_json"));
    assert_eq!(batch.push(Message::new("$t", b"")).unwrap_err().code(), Some("invalid_topic"));
    assert_eq!(client.publish_batch(&batch).await.unwrap().count, 0);
    (0..4).for_each(|_| batch.push(Message::new("t", &large)).unwrap());
    assert_eq!(client.publish_batch(&batch).await.unwrap_err().code(), Some("too_large"));
    assert_eq!(client.publish(Message::new("t", b"x")).await.unwrap().count, 1);
}

#[tokio::test]
async fn the_token_is_sent_and_a_refused_handshake_keeps_its_code() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::new(&listener.local_addr().unwrap().to_string()).unwrap();
    let gatekeeper = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let body = r#"{"code":"unauthorized","detail":"sign in"}"#;
        let answer = format!("HTTP/1.1 401 No\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(answer.as_bytes()).unwrap();
        head
    });
    let error = Client::connect(&server.token("t0k").unwrap()).await.unwrap_err();
    assert_eq!((error.code(), &*error.to_string()), (Some("unauthorized"), "sign in"));
    let head = gatekeeper.join().unwrap();
    assert!(head.iter().any(|line| line.eq_ignore_ascii_case("authorization: Bearer t0k")));
}
