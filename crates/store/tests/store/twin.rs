//! Holds the embedded store equal to the one in memory, through commits, retention and restarts.

use crate::generate::{Generator, TOPICS};
use crate::support::*;
use tidings_store::*;

fn passes(stored: &Stored, sieve: &Sieve) -> bool {
    let event = stored.event.as_event();
    let is_under = |prefix| event.topic == prefix || event.topic.starts_with(&format!("{prefix}/"));
    let stamp = format!("{}{}", stored.run.origin.id_prefix, stored.number);
    sieve.topic_prefix.as_deref().is_none_or(is_under)
        && sieve.attributes.iter().all(|(name, values)| {
            let value = event.attributes.get(name).or((name == "id").then_some(&stamp));
            values.iter().any(|wanted| Some(&wanted[..]) == value)
        })
}

fn sieve_for(generator: &mut Generator, stored: &Stored) -> Sieve {
    let topic_prefix = generator.rng.bool().then(|| TOPICS[generator.rng.usize(..5)].into());
    let name = ["id", "colour"][generator.rng.usize(..2)];
    let stamp = format!("{}{}", stored.run.origin.id_prefix, stored.number);
    let value = stored.event.as_event().attributes.get(name).map_or(stamp, String::from);
    let wanted = (name.into(), vec!["other".into(), value]);
    Sieve { topic_prefix, attributes: generator.rng.bool().then_some(wanted).into_iter().collect() }
}

pub fn compare(generator: &mut Generator, embedded: &Open, plain: &Open) {
    let (ours, theirs) = (&*embedded.contents, &*plain.contents);
    assert_eq!(embedded.writer.end(), plain.writer.end());
    assert_eq!(ours.holdings(), theirs.holdings());
    let events = plain.events();
    assert_eq!(embedded.events(), events);
    for _ in 0..8 {
        let (table, from, until) = (generator.table(), generator.key(), generator.key());
        let (until, most) = (generator.rng.bool().then_some(&until[..]), generator.rng.usize(..30));
        assert_eq!(ours.get(table, &from), theirs.get(table, &from));
        assert_eq!(ours.scan(table, &from, until, most), theirs.scan(table, &from, until, most));

        let Some(event) = generator.rng.choice(&events) else { continue };
        let sequence = event.sequence.saturating_sub(generator.rng.u64(..3));
        let at = |contents: &dyn Contents| {
            let entry = contents.entry(sequence).unwrap()?;
            Some(stored(&entry).find(|event| event.sequence == sequence).unwrap())
        };
        assert_eq!(at(ours), at(theirs));

        let time_us = event.arrival_us + generator.rng.i64(-1..2);
        let divide = ours.seek(time_us).unwrap();
        assert!(
            events.iter().all(|event| (event.arrival_us < time_us) == (event.sequence < divide))
        );

        let (sieve, bytes) =
            (sieve_for(generator, event), [0, 700, 9000][generator.rng.usize(..3)]);
        let range = sequence..sequence + [1, 40, 1 << 40][generator.rng.usize(..3)];
        let (found, damaged) = read(ours, range.clone(), bytes, &sieve);
        let is_wanted = |event: &&Stored| range.contains(&event.sequence) && passes(event, &sieve);
        assert!(found.iter().filter(is_wanted).eq(events.iter().filter(is_wanted)));
        assert_eq!(damaged, []);
    }
    assert_eq!(embedded.damage(), []);
}

#[test]
fn the_embedded_store_is_equal_to_its_twin() {
    let (mut rewrites, mut skipped) = (0, 0);
    for seed in seeds(20) {
        println!("seed {seed}");
        let (disk, mut generator) = (PretendDisk::new(seed), Generator::new(seed));
        let (mut embedded, mut plain) = (Open::on(&disk), Open::new(&MemoryStore::default()));
        let mut retentions = generator.retentions();
        for _ in 0..300 {
            match generator.rng.u32(..100) {
                0..70 => {
                    let commit = generator.commit();
                    commit.to(&mut *embedded.writer).unwrap();
                    commit.to(&mut *plain.writer).unwrap();
                }
                70..88 => {
                    let now_us = generator.end.arrival_us + generator.rng.i64(-900_000..900_000);
                    (embedded.now_us, plain.now_us) = (now_us, now_us);
                    embedded.maintain(&retentions);
                    plain.maintain(&retentions);
                }
                88..90 => retentions = generator.retentions(),
                90..93 => {
                    skipped += embedded.contents.health().segments_skipped;
                    let epoch = embedded.writer.epoch();
                    if generator.rng.bool() {
                        embedded.writer.close().unwrap();
                    }
                    drop(embedded);
                    disk.reboot();
                    embedded = Open::on(&disk);
                    assert!(embedded.writer.epoch() > epoch);
                }
                _ => compare(&mut generator, &embedded, &plain),
            }
        }
        compare(&mut generator, &embedded, &plain);
        assert_eq!(embedded.rows(), plain.rows());
        rewrites += names_ending(&disk, ".log").len() - names_ending(&disk, "-0.log").len();
    }
    assert!(rewrites > 0 && skipped > 0, "{rewrites} rewrites, {skipped} segments skipped");
}
