//! An archive of all of a server's data.

use super::transport::Response;
use super::{Api, Request};
use crate::Error;
use hyper::Method;

/// An archive on its way from the server. `tidings restore` makes a data folder of it.
#[derive(Debug)]
pub struct Backup(Response);

impl Backup {
    /// The next bytes, or `None` once the archive is whole. After an error, discard what came.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.0.piece().await?.map(Vec::from))
    }
}

impl Api {
    /// Starts a backup of all that was answered before this call. The server goes on meanwhile.
    pub async fn backup(&self) -> Result<Backup, Error> {
        self.send(Request::new(Method::GET, "backup").unhurried()).await.map(Backup)
    }
}
