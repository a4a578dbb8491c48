//! Cuts the power at any write, among failed writes, failed syncs and full disks. Every answered
//! commit must then be there, and any other whole or not at all.

use crate::generate::{Commit, Generator};
use crate::support::*;
use tidings_store::*;

const LIVES: usize = 5;
const STEPS: usize = 45;
/// How many of the things that one cut may leave are tried.
const OUTCOMES: u64 = 8;

struct World {
    disk: PretendDisk,
    generator: Generator,
    /// Has each commit that was answered or seen, and never drops anything.
    answered: Open,
    /// Those that failed since the last was answered. One of them may turn out to be there.
    doubtful: Vec<Commit>,
    /// The floors that readers have seen.
    floors: Holdings,
    identity: Option<Identity>,
    epoch: u64,
}

impl World {
    fn new(disk_seed: u64, work_seed: u64) -> Self {
        Self {
            disk: PretendDisk::new(disk_seed),
            generator: Generator::new(work_seed),
            answered: Open::new(&MemoryStore::default()),
            doubtful: Vec::new(),
            floors: Holdings::new(),
            identity: None,
            epoch: 0,
        }
    }

    /// `None` if the power was cut during the start.
    fn start(&mut self) -> Option<Open> {
        let store = match open(&self.disk) {
            Err(_) if !self.disk.has_power() => return None,
            store => store.unwrap(),
        };
        assert_eq!(*self.identity.get_or_insert(store.identity()), store.identity());
        assert!(store.torn_tail().is_none_or(|torn| !torn.was_synced));
        let store = Open::new(&store);
        self.disk.has_power().then_some(())?;
        assert!(store.writer.epoch() > self.epoch);
        let end = store.writer.end();
        if let Some(landed) = self.doubtful.drain(..).find(|commit| commit.end == end) {
            landed.to(&mut *self.answered.writer).unwrap();
        }
        self.verify(&store);
        Some(store)
    }

    fn verify(&mut self, store: &Open) {
        assert_eq!(store.writer.end(), self.answered.writer.end());
        assert_eq!(store.rows(), self.answered.rows());
        let holdings = store.contents.holdings();
        for (channel, seen) in &self.floors {
            assert!(holdings[channel].kept_from >= seen.kept_from, "a floor went down");
        }
        let mut expected = self.answered.events();
        expected.retain(|event| event.sequence >= holdings[&event.terms.channel].kept_from);
        assert_eq!(store.events(), expected);
        assert_eq!(holdings.values().map(|held| held.events).sum::<u64>(), expected.len() as u64);
        assert_eq!(holdings.get(&ChannelId(2)).map_or(0, |unlimited| unlimited.kept_from), 0);
        assert_eq!(store.damage(), []);
    }

    fn arrange_fault(&mut self) {
        let (disk, rng) = (&self.disk, &mut self.generator.rng);
        match rng.u8(..5) {
            0 => disk.fail_write_after(rng.u64(..12)),
            1 | 2 => disk.fail_sync_after(rng.u64(..8)),
            3 => disk.set_capacity(Some(disk.used_bytes() + rng.u64(..3000))),
            _ => disk.set_capacity(None),
        }
    }

    fn live(&mut self, store: &mut Open) {
        let retentions = self.generator.retentions();
        let has_faults = self.generator.rng.bool() || self.disk.room().is_some();
        // Cuts are aimed at a step, since most writes are a checkpoint's.
        let last_step = self.generator.rng.usize(..STEPS);
        for step in 0..STEPS {
            if step == last_step {
                let most = [4, 15, 60][self.generator.rng.usize(..3)];
                self.disk.cut_power_after(self.generator.rng.u64(..most));
            }
            if has_faults && self.generator.one_in(6) {
                self.arrange_fault();
            }
            let outcome = match self.generator.rng.u8(..40) {
                0 => store.writer.close(),
                1..10 => store.contents.maintain(self.generator.end.arrival_us, &retentions),
                _ => self.commit(store),
            };
            self.floors = (*store.contents.holdings()).clone();
            if !self.disk.has_power() {
                return;
            }
            if let Err(fault) = outcome {
                assert!(has_faults && matches!(fault, Fault::Io(_) | Fault::Full(_)), "{fault}");
                if self.generator.one_in(3) {
                    self.verify(store);
                }
            }
        }
    }

    fn commit(&mut self, store: &mut Open) -> Result<(), Fault> {
        let commit = self.generator.commit();
        let outcome = commit.to(&mut *store.writer);
        if outcome.is_ok() {
            commit.to(&mut *self.answered.writer).unwrap();
            self.doubtful.clear();
            self.epoch = store.writer.epoch();
        } else {
            self.doubtful.push(commit);
        }
        outcome
    }
}

#[test]
fn no_answered_commit_is_lost_and_none_is_partly_there() {
    for seed in seeds(200) {
        println!("seed {seed}");
        let mut world = World::new(seed, seed);
        for _ in 0..LIVES {
            if world.generator.one_in(4) {
                world.disk.cut_power_after(world.generator.rng.u64(..30));
            }
            if let Some(mut store) = world.start() {
                world.live(&mut store);
            }
            if world.generator.one_in(4) {
                world.disk.kill()
            } else {
                world.disk.reboot()
            }
            if world.identity.is_none() || !world.generator.one_in(4) {
                world.disk.set_capacity(None);
            }
        }
        world.disk.set_capacity(None);
        let mut store = world.start().unwrap();
        world.commit(&mut store).unwrap();
        world.verify(&store);
        store.close();
        let report = check_disk(&world.disk);
        assert_eq!((report.damage, report.torn_tail), (vec![], None));
    }
}

/// Random cuts seldom hit the few changes between a rewrite and the removal of what it replaces.
#[test]
fn the_power_is_cut_before_each_change_of_a_seal_a_checkpoint_and_a_rewrite() {
    let retentions = limits(&[(0, limit(0, 0)), (1, limit(0, 0))]);
    let mut world = World::new(0, 3);
    let mut store = world.start().unwrap();
    (0..15).for_each(|_| world.commit(&mut store).unwrap());
    drop(store);
    let files = world.disk.contents();
    for seed in 0.. {
        world.disk = disk_with_seed(&files, seed);
        world.floors.clear();
        let store = world.start().unwrap();
        world.disk.cut_power_after(seed / OUTCOMES);
        let _ = store.contents.maintain(world.generator.end.arrival_us, &retentions);
        world.floors = (*store.contents.holdings()).clone();
        let is_done = world.disk.has_power();
        drop(store);
        world.disk.reboot();
        world.start().unwrap();
        if is_done {
            break;
        }
    }
    assert_eq!(names_ending(&world.disk, "-1.log").len(), 1, "nothing was rewritten");
}
