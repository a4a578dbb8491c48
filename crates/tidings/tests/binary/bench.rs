//! `tidings bench`.

use crate::support::{Served, json};

#[test]
fn every_event_is_counted_for_every_subscriber() {
    let served = Served::start();
    let shape = ["--publishers=2", "--subscribers=3", "--size=1KiB"];
    let finished =
        served.run(&[&["bench", "t", "--duration=300ms", "--json"], &shape[..]].concat(), "");
    let result = json(&finished.stdout);
    let published = result["published"]["events"].as_u64().unwrap();
    assert!(published > 0 && finished.status == Some(0));
    assert_eq!(
        (&result["delivered"]["events"], &result["missed"]),
        (&(3 * published).into(), &0.into())
    );
    let latency = |name: &str| result["delivered"]["latency_us"][name].as_u64().unwrap();
    assert!(0 < latency("p50") && latency("p50") <= latency("max"));
    let first = served.run(&["sub", "t", "--from=earliest", "--count=1", "--body"], "").stdout;
    assert_eq!((first.trim_end().len(), &json(&first)["n"]), (1024, &0.into()));
}

#[test]
fn a_rate_is_kept_to_and_a_filter_thins_the_deliveries() {
    let flags = ["bench", "--duration=300ms", "--rate=1000", "--where=n % 2 = 0", "--json"];
    let result = json(&Served::start().run(&flags, "").stdout);
    let [published, delivered] =
        ["published", "delivered"].map(|it| result[it]["events"].as_u64().unwrap());
    assert!(published as f64 <= result["seconds"].as_f64().unwrap() * 1000.0 + 1.0);
    assert_eq!(delivered, published.div_ceil(2));
}

#[test]
fn the_table_has_a_row_for_each_direction() {
    let finished = Served::start().run(&["bench", "--duration=50ms", "--subscribers=0"], "");
    let rows: Vec<Vec<&str>> =
        finished.stdout.lines().map(|it| it.split_whitespace().collect()).collect();
    assert_eq!(
        (rows[0][3], rows[1][0], &rows[2][..4]),
        ("p50", "published", &["delivered", "0", "0", "-"][..])
    );
}
