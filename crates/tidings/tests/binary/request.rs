//! `tidings request` and `tidings reply`.

use crate::support::Served;

fn next_receipt(served: &Served) -> String {
    served.ask("sub --subscription s --count 1")["receipt"].as_str().unwrap().into()
}

#[test]
fn answers_are_printed_and_reports_are_not() {
    let served = Served::start();
    served.say("subscriptions add s").is(0, "");
    let asker = served.spawn(&["request", "t", "ping", "--count=2", "--timeout=1h", "--body"]);
    let receipt = next_receipt(&served);
    served.ask(&format!("reply {receipt} one"));
    served.ask(&format!("reply {receipt} {{\"n\":2}} --attribute type=pong"));
    asker.finish().is(0, "one\n{\"n\":2}\n");
}

#[test]
fn no_answer_is_told_from_no_subscriber() {
    let served = Served::start();
    served.say("request t --timeout 1h").is(1, "").says("no subscriber");
    served.say("subscriptions add s").is(0, "");
    served
        .say("request t --timeout 1ms")
        .is(1, "")
        .says("within 1ms, though it went to 1 subscriber");
    served.say("request t/*").is(2, "").says("wildcard");
    served.say("request t --count 0").is(2, "");
}

#[test]
fn only_a_true_receipt_of_one_who_asked_can_answer() {
    let served = Served::start();
    served.say("subscriptions add s").is(0, "");
    served.ask("pub t x");
    served.say(&format!("reply {} hello", next_receipt(&served))).is(2, "").says("didn't ask");
    served.say("reply made-up hello").is(2, "").says("receipt");
}
