//! Measures the embedded store alone, in a temporary folder.
//!
//! `cargo run --release -p tidings-store --example measure -- commits` (or `bulk`, or `tables`).

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tidings_event::{Batch, Event};
use tidings_store::*;

type Outcome = Result<(), Box<dyn Error>>;

/// Runs `work` with a writer, and with maintenance beside it as in a server.
fn serve(
    path: &std::path::Path,
    work: impl FnOnce(&dyn Partition, &mut dyn Writer) -> Outcome,
) -> Outcome {
    let start = Instant::now();
    let partition = EmbeddedStore::open(path)?.partitions().remove(0);
    let mut writer = Arc::clone(&partition).claim()?;
    println!("opened in {:.1?}", start.elapsed());
    let otherwise = Retention { age: Duration::MAX, bytes: 1 << 30 };
    let retentions = Retentions { by_channel: Default::default(), otherwise };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                if let Err(fault) =
                    partition.maintain(start.elapsed().as_micros() as i64, &retentions)
                {
                    eprintln!("{fault}");
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let outcome = work(&*partition, &mut *writer);
        is_done.store(true, Relaxed);
        outcome
    })
}

/// For two seconds, commits so many entries at a time, each of so many events of 128 bytes.
fn commit(writer: &mut dyn Writer, entries: u64, events: u64) -> Outcome {
    let (mut batch, run) = (Batch::default(), Arc::new(Run::default()));
    (0..events).for_each(|_| batch.push_trusted(Event::new("orders/new", &[b'x'; 128])));
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_secs(2) {
        let (first, time_us) = (writer.end().sequence, writer.end().arrival_us + 1);
        let entry = |at| {
            let (batch, run, sequence) = (batch.clone(), Arc::clone(&run), first + at * events);
            let (terms, number, arrival_us) = (Terms::default(), sequence, time_us);
            Arc::new(Entry { batch, run, terms, number, time_us, sequence, arrival_us })
        };
        let end = End { sequence: first + entries * events, arrival_us: time_us };
        let (entries, start) = ((0..entries).map(entry).collect::<Vec<_>>(), Instant::now());
        writer.commit(&entries, &Edits::default(), end)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    let rate = (times.len() as u64 * entries * events) as f64 / start.elapsed().as_secs_f64();
    let (median, slow) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    println!("{entries} x {events}: {rate:.0} events/s, median {median:.0?}, p99 {slow:.0?}");
    Ok(())
}

fn pull(partition: &dyn Partition, writer: &mut dyn Writer) -> Outcome {
    let (start, end) = (Instant::now(), writer.end().sequence);
    let sequences = end.saturating_sub(1_000_000)..end;
    for sequence in sequences.clone() {
        partition.entry(sequence)?.ok_or("an event is missing")?;
    }
    println!("found {} events one by one in {:.0?}", sequences.count(), start.elapsed());
    Ok(())
}

fn put_rows(_: &dyn Partition, writer: &mut dyn Writer) -> Outcome {
    for (name, edit) in [("puts", Edit::Put(&[7; 200])), ("appends", Edit::Append(&[7; 4]))] {
        let start = Instant::now();
        for thousands in 0..200_u128 {
            let mut edits = Edits::default();
            for row in thousands * 5000..(thousands + 1) * 5000 {
                edits.push(Table(0), &[&[0], &row.to_be_bytes()[..]].concat(), edit);
            }
            writer.commit(&[], &edits, writer.end())?;
        }
        println!("a million {name} in {:.1?}", start.elapsed());
    }
    Ok(())
}

fn scan_rows(partition: &dyn Partition, _: &mut dyn Writer) -> Outcome {
    let (start, mut from, mut count) = (Instant::now(), Vec::new(), 0);
    while let rows = partition.scan(Table(0), &from, None, 10_000)?
        && let Some((last, _)) = rows.last()
    {
        (from, count) = ([last, &[0][..]].concat(), count + rows.len());
    }
    println!("scanned {count} rows in {:.0?}", start.elapsed());
    let start = Instant::now();
    for _ in 0..100_000 {
        partition.scan(Table(0), &[0; 17], None, 4)?;
    }
    println!("a scan of 4 rows takes {:.1?}", start.elapsed() / 100_000);
    println!("{} MiB on disk", partition.health().used_bytes >> 20);
    Ok(())
}

/// No store is closed, so each second opening is as after a crash.
fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    match std::env::args().nth(1).as_deref() {
        Some("commits") => {
            serve(path, |_, writer| commit(writer, 1, 1).and_then(|()| commit(writer, 256, 1)))?;
            serve(path, pull)
        }
        Some("bulk") => {
            serve(path, |_, writer| commit(writer, 16, 1000)).and_then(|()| serve(path, pull))
        }
        Some("tables") => serve(path, put_rows).and_then(|()| serve(path, scan_rows)),
        _ => Err("say what to measure: commits, bulk or tables".into()),
    }
}
