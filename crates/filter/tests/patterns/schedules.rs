//! Schedules, above all when the clocks change. The plain definition walks through time by the minute.

use crate::spelling::pattern;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tidings_filter::pattern::{Form, Schedule};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);

fn schedule(text: &str) -> Schedule {
    match pattern(&format!("EVERY {text}")).unwrap().nodes.remove(0).form {
        Form::Every(schedule) => schedule,
        other => panic!("{other:?}"),
    }
}

fn next(schedule: &Schedule, after: Timestamp) -> Option<Timestamp> {
    schedule.next_us(after.as_microsecond()).map(|us| Timestamp::from_microsecond(us).unwrap())
}

#[test]
fn runs_come_at_the_listed_times() {
    for (text, times) in [
        ("1h", "2026-01-01T00:59:59.999999Z 2026-01-01T01:00:00Z 2026-01-01T02:00:00Z"),
        ("10s", "1969-12-31T23:59:45Z 1969-12-31T23:59:50Z 1970-01-01T00:00:00Z"),
        ("'*/20 * * * * *'", "2026-01-01T00:00:19.9Z 2026-01-01T00:00:20Z 2026-01-01T00:00:40Z"),
        ("'0 0 29 2 *'", "2026-01-01T00:00:00Z 2028-02-29T00:00:00Z 2032-02-29T00:00:00Z"),
        (
            "'0 9 * * mon' IN 'Europe/Berlin'",
            "2026-03-20T00:00:00Z 2026-03-23T08:00:00Z 2026-03-30T07:00:00Z",
        ),
        // The hour from two is skipped in March, and repeated in October.
        (
            "'30 2 * * *' IN 'Europe/Berlin'",
            "2026-03-28T01:30:00Z 2026-03-29T01:00:00Z 2026-03-30T00:30:00Z",
        ),
        (
            "'30 2 * * *' IN 'Europe/Berlin'",
            "2026-10-24T00:30:00Z 2026-10-25T00:30:00Z 2026-10-26T01:30:00Z",
        ),
        (
            "'@hourly' IN 'Europe/Berlin'",
            "2026-10-25T00:00:00Z 2026-10-25T01:00:00Z 2026-10-25T02:00:00Z",
        ),
    ] {
        let times: Vec<Timestamp> = times.split(' ').map(|time| time.parse().unwrap()).collect();
        for pair in times.windows(2) {
            assert_eq!(next(&schedule(text), pair[0]), Some(pair[1]), "{text}");
        }
    }
}

/// The minutes and hours of a line. With no hours, it is for every hour.
type Line = (&'static str, &'static [i8], &'static [i8]);

const LINES: [Line; 10] = [
    ("30 2 * * *", &[30], &[2]),
    ("0 0 * * *", &[0], &[0]),
    ("45 1,23 * * *", &[45], &[1, 23]),
    ("0 2,3 * * *", &[0], &[2, 3]),
    ("*/20 0-3 * * *", &[0, 20, 40], &[0, 1, 2, 3]),
    ("15 */2 * * *", &[15], &[0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22]),
    ("0 10 2 * * *", &[10], &[2]),
    ("0 * * * *", &[0], &[]),
    ("*/15 0-23 * * *", &[0, 15, 30, 45], &[]),
    ("0 50 * * * *", &[50], &[]),
];

/// A line for every hour runs whenever the clock shows one of its times. Any other runs when the clock
/// first reaches or passes one.
fn plain_runs(
    (_, minutes, hours): Line,
    zone: &TimeZone,
    instants: &[Timestamp],
) -> Vec<Timestamp> {
    let fits = |shown: DateTime| {
        minutes.contains(&shown.minute()) && (hours.is_empty() || hours.contains(&shown.hour()))
    };
    let mut reached = zone.to_datetime(instants[0]);
    let is_run = |instant: &Timestamp| {
        let (shown, mut has_passed) = (zone.to_datetime(*instant), false);
        while reached < shown {
            reached += MINUTE;
            has_passed |= fits(reached);
        }
        if hours.is_empty() { fits(shown) } else { has_passed }
    };
    instants[1..].iter().copied().filter(is_run).collect()
}

#[test]
fn no_run_is_skipped_or_doubled_when_the_clocks_change() {
    // Santiago changes at midnight, Lord Howe by half an hour, and Troll by two hours.
    let zones =
        "Europe/Berlin America/New_York America/Santiago Australia/Lord_Howe Antarctica/Troll";
    let mut failures = Vec::new();
    for name in zones.split(' ') {
        let zone = TimeZone::get(name).unwrap();
        let changes = zone.following("2024-01-01T00:00:00Z".parse().unwrap()).take(2);
        let changes: Vec<_> = changes.map(|change| change.timestamp()).collect();
        assert_eq!(changes.len(), 2);
        for (change, line) in changes.into_iter().flat_map(|at| LINES.map(|line| (at, line))) {
            let instants = Vec::from_iter((-5 * 60..32 * 60).map(|count| change + MINUTE * count));
            let runs = plain_runs(line, &zone, &instants);
            let schedule = schedule(&format!("'{}' IN '{name}'", line.0));
            // From each run, and from wherever a pattern may be started or resumed.
            let starts = instants[..10 * 60].iter().step_by(7).chain(&runs[..runs.len() - 1]);
            let mut faults = starts.filter_map(|start| {
                let (found, plain) =
                    (next(&schedule, *start), runs.iter().find(|run| *run > start));
                (found.as_ref() != plain).then(|| {
                    format!("'{}' in {name} after {start}: {found:?}, not {plain:?}", line.0)
                })
            });
            failures.extend(faults.next());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
