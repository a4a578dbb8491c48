//! Who has each term. Nearly every term has one member, which takes eight bytes.

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use indexmap::IndexSet;

const NOBODY: u64 = u64::MAX;
const CROWD: u64 = u64::MAX - 1;

#[derive(Debug, Default)]
pub(crate) struct Members {
    /// By term: its member, `NOBODY` or `CROWD`.
    sole: Vec<u64>,
    crowds: HashMap<u32, IndexSet<u64, RandomState>>,
}

impl Members {
    pub const MEMBER_MAX: u64 = CROWD - 1;

    pub fn join(&mut self, term: u32, member: u64) {
        if self.sole.len() <= term as usize {
            self.sole.resize(term as usize + 1, NOBODY);
        }
        let sole = &mut self.sole[term as usize];
        if *sole == NOBODY {
            *sole = member;
        } else {
            let first = std::mem::replace(sole, CROWD);
            self.crowds.entry(term).or_insert_with(|| IndexSet::from_iter([first])).insert(member);
        }
    }

    pub fn leave(&mut self, term: u32, member: u64) {
        let Some(sole) = self.sole.get_mut(term as usize) else { return };
        if *sole == member {
            *sole = NOBODY;
        } else if let Some(crowd) = self.crowds.get_mut(&term)
            && crowd.swap_remove(&member)
            && crowd.is_empty()
        {
            self.crowds.remove(&term);
            *sole = NOBODY;
        }
    }

    /// One more than the greatest term.
    pub fn bound(&self) -> usize {
        self.sole.len()
    }

    pub fn has_any(&self, term: u32) -> bool {
        self.sole.get(term as usize).is_some_and(|sole| *sole != NOBODY)
    }

    #[inline]
    pub fn each(&self, term: u32, found: &mut impl FnMut(u64)) {
        match self.sole[term as usize] {
            CROWD => self.crowds.get(&term).into_iter().flatten().for_each(|member| found(*member)),
            member => found(member),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.crowds.is_empty() && self.sole.iter().all(|sole| *sole == NOBODY)
    }
}
