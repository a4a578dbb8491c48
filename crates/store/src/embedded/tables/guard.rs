//! redb may panic at a file that is damaged, even as it closes. Those panics end here.

use std::cell::Cell;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// `None` if the work panics. That is not printed, since the caller reports it as damage.
pub fn survive<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    if !std::thread::panicking() {
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !IS_GUARDED.get() {
                    usual(info);
                }
            }));
        });
    }
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome.ok()
}

/// A value whose drop may panic.
#[derive(Debug)]
pub struct Guarded<T>(Option<T>);

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl Guarded<redb::Database> {
    /// Closes it without a last commit, which at a damaged page can panic twice over and so end the
    /// process. redb leaves that commit out only while the thread unwinds.
    pub fn abandon(&mut self) {
        survive(|| {
            let _database = self.0.take();
            panic::resume_unwind(Box::new(()))
        });
    }
}

impl<T> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken only as its owner is dropped")
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        survive(|| self.0.take().map(drop));
    }
}
