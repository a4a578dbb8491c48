//! A store that can't read all that it has.

use crate::support::*;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use tidings_store::{
    Contents, Entry, Fault, Health, Holdings, Identity, MemoryStore, Page, Retentions, Row, Sieve,
    Store, Table, Writer,
};

#[derive(Debug, Default)]
struct Trouble {
    damaged: Option<Range<u64>>,
    is_failing: bool,
    last_sieve: Sieve,
}

#[derive(Debug, Clone, Default)]
struct Troubled {
    store: MemoryStore,
    trouble: Arc<Mutex<Trouble>>,
}

impl Troubled {
    fn rig() -> (Rig, Arc<Mutex<Trouble>>) {
        let store = Self::default();
        (Rig::on(Arc::new(store.clone()), Arc::default()), store.trouble)
    }

    fn inner(&self) -> Arc<dyn Contents> {
        self.store.contents()
    }

    fn check(&self) -> Result<(), Fault> {
        if self.trouble.lock().is_failing { Err(Fault::Io("no answer".into())) } else { Ok(()) }
    }
}

impl Store for Troubled {
    fn identity(&self) -> Identity {
        self.store.identity()
    }

    fn contents(&self) -> Arc<dyn Contents> {
        Arc::new(self.clone())
    }

    fn backup(&self, archive: &mut dyn std::io::Write) -> Result<(), Fault> {
        self.store.backup(archive)
    }
}

impl Contents for Troubled {
    fn claim(self: Arc<Self>) -> Result<Box<dyn Writer>, Fault> {
        self.inner().claim()
    }

    fn read(&self, sequences: Range<u64>, bytes: usize, sieve: &Sieve) -> Result<Page, Fault> {
        self.check()?;
        let mut page = self.inner().read(sequences.clone(), bytes, sieve)?;
        let trouble = &mut *self.trouble.lock();
        trouble.last_sieve = sieve.clone();
        if let Some(damaged) = &trouble.damaged {
            page.entries.retain(|entry| !damaged.contains(&entry.sequence));
            let met = damaged.start.max(sequences.start)..damaged.end.min(page.next);
            page.damaged.extend(Some(met).filter(|met| !met.is_empty()));
        }
        Ok(page)
    }

    fn entry(&self, sequence: u64) -> Result<Option<Arc<Entry>>, Fault> {
        self.inner().entry(sequence)
    }

    fn seek(&self, arrival_us: i64) -> Result<u64, Fault> {
        self.inner().seek(arrival_us)
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        self.inner().get(table, key)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        until: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Row>, Fault> {
        self.check()?;
        self.inner().scan(table, from, until, most)
    }

    fn holdings(&self) -> Arc<Holdings> {
        self.inner().holdings()
    }

    fn health(&self) -> Health {
        self.inner().health()
    }

    fn maintain(&self, now_us: i64, retentions: &Retentions) -> Result<(), Fault> {
        self.inner().maintain(now_us, retentions)
    }
}

#[tokio::test]
async fn damage_is_a_gap_in_its_place_and_the_rest_is_served() {
    let (rig, trouble) = Troubled::rig();
    let mut session = rig.subscribe(on("t"), "now").await;
    rig.publish("t", 0..12, LARGE);
    trouble.lock().damaged = Some(9..11);
    for got in [drain(&mut session), rig.read(on("t"), "earliest").1] {
        assert_eq!(brief(&got), "0 1 2 3 4 5 6 7 damage 10 11");
        assert_eq!(brief(&rig.read(on("t"), &got[8].position).1), "10 11");
    }
    assert_eq!(trouble.lock().last_sieve.topic_prefix.as_deref(), Some("t"));
}

#[tokio::test]
async fn a_store_that_fails_to_read_is_a_gap_and_live_events_go_on() {
    let (rig, trouble) = Troubled::rig();
    rig.set("t", 0);
    let mut sessions = Vec::new();
    for from in ["earliest", "state"] {
        sessions.push(rig.subscribe(on("t"), from).await);
    }
    trouble.lock().is_failing = true;
    rig.publish("t", 1..2, 0);
    for mut session in sessions {
        assert_eq!(brief(&drain(&mut session)), "damage 1");
    }
}
