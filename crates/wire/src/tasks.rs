//! The server's connections, so that it can ask them to end and wait until they have.

use std::time::Duration;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Clones share one set of tasks.
#[derive(Debug, Clone, Default)]
pub struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(task);
    }

    /// For work that has nothing to finish.
    pub fn spawn_until_stopping(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stop = self.stop.clone();
        self.spawn(async move { stop.run_until_cancelled(task).await.unwrap_or(()) });
    }

    /// Waits until the server is stopping.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    /// Asks every task to end, and gives how many had not done so within `grace`.
    pub async fn stop(&self, grace: Duration) -> usize {
        self.stop.cancel();
        self.tracker.close();
        tokio::time::timeout(grace, self.tracker.wait()).await.map_or(self.tracker.len(), |()| 0)
    }
}
