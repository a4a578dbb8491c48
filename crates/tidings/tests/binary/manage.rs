//! `tidings subscriptions`, `channels` and `scheduled`.

use crate::support::Served;

#[test]
fn a_subscription_takes_every_field_and_can_be_steered() {
    let served = Served::start();
    served.ask("pub a/b {\"n\":2}");
    let added = served.ask(
        "subscriptions add s --topic a/** --where n>1 --dialect tidings --from earliest \
         --ack-timeout 5m --max-deliveries 3 --dead-letter dead --key n --order deadline \
         --lease 1h --description d --managed-by me --json",
    );
    assert_eq!((&added["pending"], &added["max_deliveries"]), (&1.into(), &3.into()));
    assert_eq!(served.ask("subscriptions show s --json"), added);
    assert_eq!(served.ask("subscriptions pause s --json")["paused"], true);
    served.say("subscriptions resume s").is(0, "").says("resumed, with 1 event pending");
    served.ask("sub --subscription s --count 1");
    served.say("subscriptions rewind s --from 1h").is(0, "").says("1 event pending");
    served.say("subscriptions remove s").is(0, "");
    served.say("subscriptions list").is(0, "").says("no durable subscriptions");
    for action in ["show", "pause", "resume", "remove", "rewind --from=1h"] {
        served.say(&format!("subscriptions {action} s")).is(2, "").says("no ");
    }
}

#[test]
fn a_bad_field_is_refused_with_its_cause() {
    let served = Served::start();
    for (line, cause) in [
        ("subscriptions add s --where n>", "^"),
        ("subscriptions add s --ack-timeout soon", "`ack_timeout`"),
        ("subscriptions add s --to mailto:x", "--smtp"),
        ("subscriptions add a/b", "`/`"),
        ("channels add a --template volatile --retention 1d", "volatile"),
        ("channels add a/*", "wildcard"),
        ("channels show ", "is empty"),
        ("subscriptions remove ", "is empty"),
        ("channels remove a", "no channel"),
        ("scheduled cancel nothing", "nothing"),
    ] {
        served.say(line).is(2, "").says(cause);
    }
    served.say("subscriptions list --json").is(0, "");
}

#[test]
fn names_stay_text_in_urls_and_tables() {
    let served = Served::start();
    let args = ["subscriptions", "add", "注文 ?#%2F", "--where", "a =\n'\x1b[2J'"];
    served.run(&args, "").is(0, "");
    served.say("subscriptions list").is(
        0,
        "NAME        TOPIC  PENDING  IN_FLIGHT  CONSUMERS  PAUSED  WHERE\n\
         注文 ?#%2F  **     0        0          0          false   a = '\\u001b[2J'\n",
    );
}

#[test]
fn lists_go_through_every_page() {
    let served = Served::start();
    let lines = "{}\n".repeat(1001);
    served.run(&["pub", "t", "--file", "-", "--delay", "1h"], lines).is(0, "{\"count\":1001}\n");
    assert_eq!(served.say("scheduled list --json").objects().len(), 1001);

    let file: String = (0..1001).map(|n| format!("[subscriptions.s{n}]\n")).collect();
    served.run(&["apply", "-"], file).says("1001 changes made");
    assert_eq!(served.say("subscriptions list").stdout.lines().count(), 1002);
    served.run(&["apply", "-", "--prune", "--dry-run"], "").says("1001 changes to make");
}

#[test]
fn a_topic_is_looked_up_in_the_channels() {
    let served = Served::start();
    served
        .say("channels add a/b/** --retention 48h --max-size 2048 --priority high --ttl 1m")
        .is(0, "");
    let channel = served.ask("channels show a/b/c --json");
    assert_eq!((&channel["prefix"], &channel["max_size"]), (&"a/b".into(), &"2KiB".into()));
    assert_eq!(served.say("channels list --json").objects()[1], channel);
    served.say("channels remove a/b").is(0, "");
    assert_eq!(served.ask("channels show a/b --json")["prefix"], "**");
}

#[test]
fn an_event_for_later_comes_unless_it_is_cancelled() {
    let served = Served::start();
    let answer = served.ask("pub t never --at 2100-01-01T00:00:00Z --attribute id=a/b?");
    assert!(answer["position"].is_null());
    assert_eq!(served.ask("scheduled list --json")["due"], answer["due"]);
    served.say("scheduled cancel a/b?").is(0, "");
    served.ask("pub t soon --delay 1ms");
    served.replay("t", 1, &["--body"]).is(0, "soon\n");
    served.say("scheduled list --json").is(0, "");
}
