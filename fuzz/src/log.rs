//! The input is edits to what a store has written: to its packed events, which have no checksum, to a backup, or to a file.

use std::sync::{Arc, LazyLock};
use tidings_broker::{Broker, PublishOptions, StateOptions};
use tidings_event::{Batch, Event};
use tidings_store::{Disk, EmbeddedStore, Options, PretendDisk, Sieve, Store};

/// Each has a name. The first is the packed events, and the second the backup.
static WRITTEN: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let disk = Arc::new(PretendDisk::new(1));
    let store = Arc::new(EmbeddedStore::open_on(disk.clone(), Options::tiny()).unwrap());
    let options = tidings_broker::Options { is_stepped: true, ..Default::default() };
    let broker = Broker::start(store.clone(), options).unwrap();
    for round in 0..24 {
        let (body, ttl) = (
            format!(r#"{{"n":{round},"pad":"{}"}}"#, "x".repeat(round * 9)),
            (round % 3 == 0).then_some("1h"),
        );
        let event = Event::new(["a", "b/c"][round % 2], body.as_bytes());
        _ = broker.publish(Batch::of(event), PublishOptions { ttl, ..Default::default() }).unwrap();
        _ = broker.put_state(event.into(), &StateOptions::default()).unwrap();
        broker.flush();
    }
    let (mut packed, mut archive) = (Vec::new(), Vec::new());
    let page = store.contents().read(0..8, usize::MAX, &Sieve::default()).unwrap();
    tidings_store::pack(page.entries.iter().map(|it| &**it), &mut packed);
    store.backup(&mut archive).unwrap();
    broker.stop().unwrap();
    [(String::new(), packed), (String::new(), archive)].into_iter().chain(disk.contents()).collect()
});

/// Each four bytes are a place, what is done there, and a byte.
pub fn edited(original: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for &[high, low, how, byte] in edits.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len().max(1);
        match how % 8 {
            _ if bytes.is_empty() => bytes.push(byte),
            0 => bytes.truncate(at),
            1 => bytes.insert(at, byte),
            2 => _ = bytes.remove(at),
            // The greatest number that fits.
            3 => _ = bytes.splice(at..=at, [0xff; 9].into_iter().chain([byte & 1])),
            _ => bytes[at] = byte,
        }
    }
    bytes
}

pub fn check(input: &[u8]) {
    let Some((which, edits)) = input.split_first() else { return };
    let which = usize::from(*which) % WRITTEN.len();
    let (bytes, disk) = (edited(&WRITTEN[which].1, edits), Arc::new(PretendDisk::new(1)));
    if which == 0 {
        let entries = tidings_store::unpack(&bytes, 1).unwrap_or_default();
        return entries.iter().flat_map(|it| it.batch.iter()).for_each(drop);
    } else if which == 1 && tidings_store::restore_on(&mut &bytes[..], disk.clone()).is_err() {
        return;
    }
    for (at, (name, original)) in WRITTEN.iter().enumerate().skip(2).filter(|_| which > 1) {
        disk.create(name)
            .unwrap()
            .write_at(0, if at == which { &bytes } else { original })
            .unwrap();
    }
    _ = tidings_store::check_on(disk.clone());
    let Ok(store) = EmbeddedStore::open_on(disk, Options::tiny()) else { return };
    let page = store.contents().read(0..u64::MAX, usize::MAX, &Sieve::default());
    for event in page.iter().flat_map(|it| &it.entries).flat_map(|it| it.batch.iter()) {
        assert!(
            event.body.starts_with(br#"{"n":"#) && event.body.ends_with(br#""}"#),
            "damage passed for an event"
        );
    }
}
