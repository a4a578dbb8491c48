//! Which of a selection's events may have been dropped, and where a replay says so.
//!
//! A channel's gap stands at the end of what it has dropped. So a reader that resumes from before
//! the gap gets it, and one that resumes from the gap or later doesn't get it again.

use crate::gap::Gap;
use crate::log::VOLATILE;
use crate::{Core, Selection};
use std::cell::Cell;
use std::ops::Range;
use tidings_store::{ChannelId, Holdings};

/// Channels, each with the sequence from which it keeps its events.
pub(crate) type Cuts = Vec<(ChannelId, u64)>;

/// The channels that may have dropped wanted events from `sequence` on.
pub(crate) fn cuts(core: &Core, wanted: &Selection, sequence: u64) -> Cuts {
    let mut cut = dropped_from(core, sequence);
    retain_sources(core, &mut cut, wanted, |made| made <= sequence);
    cut.into_iter().map(|(channel, held)| (channel, held.kept_from)).collect()
}

pub(crate) fn dropped_from(core: &Core, sequence: u64) -> Holdings {
    let mut cut = core.log.holdings();
    cut.retain(|_, held| held.kept_from > sequence);
    cut
}

fn retain_sources(core: &Core, cut: &mut Holdings, wanted: &Selection, by: impl Fn(u64) -> bool) {
    if !cut.is_empty() {
        core.catalogue.retain_sources(cut, wanted, |made, _| by(made));
    }
}

/// One gap for all that these channels have dropped.
pub(crate) fn gap(core: &Core, channels: impl IntoIterator<Item = ChannelId>) -> Option<Gap> {
    let is_restart = |channel| channel == VOLATILE && !core.log.has_dropped_volatile();
    let is_restart = channels.into_iter().map(is_restart).reduce(|all, one| all && one)?;
    Some(if is_restart { Gap::Restart } else { Gap::Retention })
}

/// The gaps that stand among `sequences`, each with the sequence that follows it. If the replay
/// ends with them, that is all that are left. The cuts in `known` need no gap.
pub(crate) fn gaps_among(
    core: &Core,
    wanted: &Selection,
    sequences: Range<u64>,
    is_last: bool,
    known: &Cuts,
) -> Vec<(u64, Gap)> {
    let Range { start, end } = sequences;
    let mut cut = dropped_from(core, start);
    known.iter().for_each(|(channel, kept_from)| {
        if cut.get(channel).is_some_and(|held| held.kept_from == *kept_from) {
            cut.remove(channel);
        }
    });
    // Once another channel has taken over the topics, what the first one drops is no loss.
    let handover = Cell::new(end);
    retain_sources(core, &mut cut, wanted, |made| {
        handover.update(|first| if made > start { first.min(made) } else { first });
        made <= start
    });
    let mut lasting = cut.clone();
    retain_sources(core, &mut lasting, wanted, |made| made <= end);
    let place = |(channel, kept_from): (ChannelId, u64)| {
        let limit = match lasting.contains_key(&channel) {
            false => handover.get(),
            true if is_last => end,
            true => u64::MAX,
        };
        Some(kept_from.min(limit)).filter(|next| *next <= end).zip(gap(core, [channel]))
    };
    cut.iter().map(|(channel, held)| (*channel, held.kept_from)).filter_map(place).collect()
}
