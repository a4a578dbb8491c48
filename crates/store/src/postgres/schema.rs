//! Making a database's tables, and bringing them up to date.

use super::pool::{Session, fault_of, wait};
use crate::{Fault, Heritage, Identity};
use tidings_database::Database;
use tidings_database::tokio_postgres::{Error, Transaction};

/// A database's version is how many of these it has had.
const MAIN: &[&str] = &[concat!(include_str!("schema-1.sql"), include_str!("partitions-1.sql"))];
const SHELF: &[&str] = &[concat!(
    "CREATE TABLE tidings.shelf (incarnation bigint NOT NULL);",
    include_str!("partitions-1.sql")
)];
const SERVER_MIN: i32 = 150_000;

/// What is to become of a database.
#[derive(Clone, Copy)]
pub(super) enum Wish<'a> {
    Existing,
    /// With this identity, if it is new.
    Any(Identity),
    Heir(&'a Heritage),
}

enum Failure {
    Query(Error),
    Refused(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Query(error)
    }
}

fn refuse<T>(detail: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Refused(detail.into()))
}

/// Runs the steps that are missing and then `finish`, which is told whether the database was empty, in one transaction.
fn migrate<T>(
    database: &Database,
    (kind, steps): (&str, &[&str]),
    finish: impl AsyncFnOnce(&Transaction<'_>, bool) -> Result<T, Failure>,
) -> Result<T, Fault> {
    let work = async |session: &mut Session| {
        let transaction = session.connection.transaction().await?;
        let server: i32 = transaction
            .query_one("SELECT current_setting('server_version_num')::integer", &[])
            .await?
            .get(0);
        if server < SERVER_MIN {
            return refuse(format!(
                "the database is PostgreSQL {}, and Tidings needs 15 or later",
                server / 10_000
            ));
        }
        transaction
            .batch_execute("SET LOCAL lock_timeout = '1min'; SELECT pg_advisory_xact_lock(7410, 1)")
            .await?;
        let lacks = transaction
            .query_one(
                "SELECT to_regnamespace('tidings') IS NULL, to_regclass('tidings.version') IS NULL",
                &[],
            )
            .await?;
        if lacks.get(0) {
            transaction.batch_execute("CREATE SCHEMA tidings").await?;
        }
        if lacks.get(1) {
            transaction
                .batch_execute(
                    "CREATE TABLE tidings.version (kind text NOT NULL, version integer NOT NULL)",
                )
                .await?;
            transaction.execute("INSERT INTO tidings.version VALUES ($1, 0)", &[&kind]).await?;
        }
        let found = transaction.query_one("SELECT kind, version FROM tidings.version", &[]).await?;
        let (own_kind, version): (&str, i32) = (found.get(0), found.get(1));
        if own_kind != kind {
            return refuse(format!(
                "the database is in use as a Tidings {own_kind}, and can't be a {kind} too; use another"
            ));
        }
        let Some(missing) = steps.get(version as usize..) else {
            return refuse(format!(
                "the database has version {version} of the tables, and this Tidings knows up to {}; upgrade it",
                steps.len()
            ));
        };
        for step in missing {
            transaction.batch_execute(step).await?;
            transaction.batch_execute("UPDATE tidings.version SET version = version + 1").await?;
        }
        let answer = finish(&transaction, version == 0).await?;
        Ok(transaction.commit().await.map(|()| answer)?)
    };
    wait(async {
        work(&mut Session::open(database).await?).await.map_err(|failure| match failure {
            Failure::Query(error) => fault_of(&error),
            Failure::Refused(detail) => Fault::Refused(detail),
        })
    })
}

pub(super) fn open_main(database: &Database, wish: Wish<'_>) -> Result<Identity, Fault> {
    migrate(database, ("store", MAIN), async |transaction, is_new| {
        let first = match (wish, is_new) {
            (Wish::Existing, true) => return refuse("the database has no Tidings store"),
            (Wish::Heir(_), false) => {
                return refuse(
                    "the database has a Tidings store already; use another, or remove that with DROP SCHEMA tidings CASCADE",
                );
            }
            (Wish::Any(identity), true) => Some((identity, 0)),
            (Wish::Heir(heritage), true) => Some((heritage.identity, heritage.epoch as i64)),
            (_, false) => None,
        };
        let is_heir = matches!(wish, Wish::Heir(_));
        if let Some((Identity { incarnation, secret }, epoch)) = first {
            transaction
                .execute(
                    "INSERT INTO tidings.head VALUES ($1, $2, $3, $4)",
                    &[&(incarnation as i64), &&secret[..], &!is_heir, &epoch],
                )
                .await?;
        }
        if let Wish::Heir(heritage) = wish {
            for (channel, kept_from, until_us) in heritage.floors() {
                transaction
                    .execute(
                        "INSERT INTO tidings.channels VALUES ($1, 0, 0, $2, $3)",
                        &[&i64::from(channel.0), &(kept_from as i64), &until_us],
                    )
                    .await?;
            }
        }
        let head = transaction
            .query_one("SELECT incarnation, secret, is_whole FROM tidings.head", &[])
            .await?;
        match (head.get::<_, &[u8]>(1).try_into(), is_heir || head.get(2)) {
            (Ok(secret), true) => {
                Ok(Identity { incarnation: head.get::<_, i64>(0) as u64, secret })
            }
            _ => refuse(
                "a migration into the database has not finished; if it was cut off, run DROP SCHEMA tidings CASCADE and migrate again",
            ),
        }
    })
}

pub(super) fn open_shelf(database: &Database, incarnation: u64) -> Result<(), Fault> {
    migrate(database, ("database for channels", SHELF), async |transaction, is_new| {
        if is_new {
            transaction
                .execute("INSERT INTO tidings.shelf VALUES ($1)", &[&(incarnation as i64)])
                .await?;
        }
        let owner: i64 =
            transaction.query_one("SELECT incarnation FROM tidings.shelf", &[]).await?.get(0);
        if owner as u64 == incarnation {
            Ok(())
        } else {
            refuse("it has the events of another cluster; use another")
        }
    })
}
