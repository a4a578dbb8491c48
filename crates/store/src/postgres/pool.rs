//! Connections to one database, for callers that block. They run on threads of their own, so that a
//! server whose workers all wait for the database still hears its answers.

use crate::Fault;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use tidings_database::tokio_postgres::types::ToSql;
use tidings_database::tokio_postgres::{self, Row, Statement};
use tidings_database::{Connection, Database, describe};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

const CONNECTIONS_MAX: usize = 8;
const CONNECTING_MAX: Duration = Duration::from_secs(10);
/// For a statement that is small.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// What a statement may take beyond that, for each of its bytes.
pub(super) const TIME_PER_BYTE: Duration = Duration::from_nanos(500);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const RETURN_LOOK_EVERY: Duration = Duration::from_millis(200);
const SETTINGS: &str = "SET lock_timeout = '2s'; SET client_connection_check_interval = '1s'; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET idle_in_transaction_session_timeout = '1min';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("tidings-database")
        .enable_all()
        .build()
        .expect("a process can start two threads")
});

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) fn wait<T>(work: impl Future<Output = T>) -> T {
    match Handle::try_current() {
        Ok(_) => tokio::task::block_in_place(|| RUNTIME.block_on(work)),
        Err(_) => RUNTIME.block_on(work),
    }
}

/// After [`Fault::Unreachable`], the statement may or may not have been carried out. After any other, it has not.
pub(super) fn fault_of(error: &tokio_postgres::Error) -> Fault {
    let cause = describe(error);
    match error.code().map(|it| it.code()) {
        Some("53100") => Fault::Full(format!("the database says: {cause}")),
        // A connection that fails or is ended, a standby, a lock that is held, and a table that has just gone.
        Some(code)
            if !code.starts_with("08")
                && !code.starts_with("57")
                && !["25006", "55P03", "40P01", "42P01"].contains(&code) =>
        {
            Fault::Io(format!("the database says: {cause}"))
        }
        _ => Fault::Unreachable(format!("the database can't be reached: {cause}")),
    }
}

#[derive(Debug)]
pub(super) struct Session {
    pub connection: Connection,
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    pub async fn open(database: &Database) -> Result<Self, Fault> {
        let opening = async {
            let connection = database.connect().await.map_err(Fault::Unreachable)?;
            connection.batch_execute(SETTINGS).await.map_err(|it| fault_of(&it))?;
            Ok(Self { connection, statements: HashMap::new() })
        };
        within(CONNECTING_MAX, opening).await
    }

    async fn query(
        &mut self,
        sql: &'static str,
        values: Values<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql, self.connection.prepare(sql).await?);
        }
        self.connection.query(&self.statements[sql], values).await
    }
}

async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let silence = |_| {
        Err(Fault::Unreachable(format!(
            "the database has not answered for {} s",
            patience.as_secs()
        )))
    };
    tokio::time::timeout(patience, work).await.unwrap_or_else(silence)
}

#[derive(Debug)]
pub(super) struct Pool {
    pub database: Database,
    idle: Mutex<Vec<Session>>,
    permits: Semaphore,
    /// Its one session is in a transaction, which no other could go on with.
    is_pinned: bool,
    is_away: Arc<AtomicBool>,
}

impl Pool {
    pub fn new(database: Database) -> Self {
        Self {
            database,
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS_MAX),
            is_pinned: false,
            is_away: Arc::default(),
        }
    }

    pub fn pinned(database: Database, session: Session) -> Self {
        let (idle, permits) = (vec![session].into(), Semaphore::new(1));
        Self { idle, permits, is_pinned: true, ..Self::new(database) }
    }

    pub fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    /// Has it count as away until it takes a connection again, for those who would rather not wait for it each time.
    pub fn await_return(&self) {
        let (database, is_away) = (self.database.clone(), Arc::downgrade(&self.is_away));
        if !self.is_away.swap(true, Relaxed) {
            RUNTIME.spawn(async move {
                while is_away.strong_count() > 0 && Session::open(&database).await.is_err() {
                    tokio::time::sleep(RETURN_LOOK_EVERY).await;
                }
                is_away.upgrade().inspect(|it| it.store(false, Relaxed));
            });
        }
    }

    /// One attempt, which sends nothing if the first fault comes.
    pub async fn attempt(
        &self,
        patience: Duration,
        sql: &'static str,
        values: Values<'_>,
    ) -> Result<Result<Vec<Row>, Fault>, Fault> {
        let _permit = within(patience, async { Ok(self.permits.acquire().await) }).await?;
        let idle = {
            let idle = &mut *self.idle.lock();
            idle.retain(|it| !it.connection.is_closed());
            idle.pop()
        };
        let mut session = match idle {
            Some(session) => session,
            None if self.is_pinned => {
                return Err(Fault::Io("the connection to the database was lost".into()));
            }
            None => Session::open(&self.database).await?,
        };
        let outcome = within(patience, async {
            session.query(sql, values).await.map_err(|it| fault_of(&it))
        })
        .await;
        match outcome {
            // The others lead to the same server.
            Err(Fault::Unreachable(_)) => self.idle.lock().clear(),
            _ => self.idle.lock().push(session),
        }
        Ok(outcome)
    }

    /// For a statement that may be repeated. It is, until `patience` is over.
    pub async fn repeat(
        &self,
        patience: Duration,
        sql: &'static str,
        values: Values<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let began = Instant::now();
        loop {
            match self.attempt(patience, sql, values).await.flatten() {
                Err(Fault::Unreachable(_)) if began.elapsed() < patience => {
                    tokio::time::sleep(RETRY_AFTER).await
                }
                outcome => return outcome,
            }
        }
    }

    pub fn query(&self, sql: &'static str, values: Values<'_>) -> Result<Vec<Row>, Fault> {
        wait(self.repeat(PATIENCE, sql, values))
    }

    /// For a statement that is to be carried out at most once.
    pub fn once(
        &self,
        patience: Duration,
        sql: &'static str,
        values: Values<'_>,
    ) -> Result<Vec<Row>, Fault> {
        wait(self.attempt(patience, sql, values)).flatten()
    }
}
