//! Gathers each commit's edits from a segment's frames, and says what damage has cost them.

use super::format::frame::{EDITS, ENDS_COMMIT, OPENS_EDITS, SPARE_EDITS, Stretch};

/// These follow the cause of some damage.
const LOST: &str = "; that commit's changes to subscriptions, acknowledgements or state were lost";
pub const MAYBE_LOST: &str = "; any changes to subscriptions, acknowledgements or state that were \
                              there were lost, unless a checkpoint already had them";

/// It shows `apply` the edits of each commit that has all of them, and an offset that is past the
/// commit's start and not past its end.
pub struct Replay<'a, F> {
    apply: F,
    /// The tables file has come this far in the segment.
    checkpointed: u64,
    edits: Option<Vec<u8>>,
    /// The copy of the edits of a commit whose own frame of them has not been met.
    spare: Option<&'a Stretch<'a>>,
}

impl<'a, F: FnMut(&[u8], u64)> Replay<'a, F> {
    pub fn new(apply: F, checkpointed: u64) -> Self {
        Self { apply, checkpointed, edits: None, spare: None }
    }

    /// Is given every stretch in turn.
    pub fn pass(&mut self, stretch: &'a Stretch<'a>) {
        if let (Some(header), Some(spare)) = (stretch.header, self.spare)
            && header.commit_offset > spare.bytes.start
        {
            self.use_spare();
        }
        match stretch.payload {
            Some(_) if stretch.may_be(SPARE_EDITS) => self.spare = Some(stretch),
            Some(payload) if stretch.may_be(EDITS) => {
                if stretch.has_flag(OPENS_EDITS) {
                    self.edits = Some(Vec::new());
                }
                self.edits.iter_mut().for_each(|edits| edits.extend_from_slice(payload));
                if let Some(edits) = self.edits.take_if(|_| stretch.has_flag(ENDS_COMMIT)) {
                    self.spare = None;
                    (self.apply)(&edits, stretch.bytes.end);
                }
            }
            Some(_) => {}
            None => self.edits = None,
        }
    }

    /// What to say of the edits, given the damaged stretch that was just passed and the next.
    pub fn loss(&self, damaged: &Stretch<'_>, next: Option<&Stretch<'_>>) -> &'static str {
        let lost = if damaged.bytes.start < self.checkpointed { MAYBE_LOST } else { LOST };
        let size = |stretch: &Stretch<'_>| stretch.bytes.end - stretch.bytes.start;
        match (damaged.header, next.and_then(|next| next.header)) {
            (Some(header), _) if header.kind == EDITS && self.spare.is_none() => lost,
            (Some(_), _) => "",
            // It is all within one commit, whose edits may have started in it.
            (None, Some(next)) if next.commit_offset <= damaged.bytes.start => {
                if next.kind == EDITS && next.flags & OPENS_EDITS == 0 { lost } else { "" }
            }
            // It has room for nothing but the frame that the spare stands in for.
            _ if self.spare.is_some_and(|spare| size(spare) == size(damaged)) => "",
            _ => MAYBE_LOST,
        }
    }

    pub fn finish(mut self) {
        self.use_spare();
    }

    fn use_spare(&mut self) {
        if let Some(Stretch { bytes, payload: Some(edits), .. }) = self.spare.take() {
            (self.apply)(edits, bytes.end);
        }
    }
}
