//! `tidings backup` and `tidings restore`: all of a server's data, as one archive.

use crate::input::is_standard_input;
use crate::remote::{self, Remote};
use crate::{Status, report, signals};
use anyhow::{Context, bail};
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use tidings_client::Api;
use tokio::sync::oneshot;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The archive to write, or - for standard output
    file: PathBuf,

    /// Read this data folder, which no server may be using, and ask no server
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    /// Replace the file if it exists
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    remote: Remote,
}

#[derive(Debug, clap::Args)]
pub struct RestoreArgs {
    /// An archive that `tidings backup` wrote, or - for standard input
    file: PathBuf,

    /// The data folder to make, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    remote::block_on(async {
        signals::survive_file_size_limit()?;
        if args.file.as_os_str() != "-" {
            return to_file(&args).await;
        }
        if io::stdout().is_terminal() {
            bail!("an archive is not text; name a file, or redirect standard output");
        }
        write_archive(&args, io::stdout()).await
    })?;
    Ok(Status::Success)
}

/// The file has its name only once it is whole and synced.
async fn to_file(args: &Args) -> anyhow::Result<()> {
    let (path, name) = (&args.file, args.file.display());
    match path.symlink_metadata() {
        Ok(found) if !found.is_file() => bail!("{name} is not a plain file; name one to write"),
        Ok(_) if !args.force => {
            bail!("{name} exists; choose another name, or replace it with --force")
        }
        _ => {}
    }
    let cannot_write = || format!("can't write {name}");
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let told_to_stop = signals::stop()?;
    // Only its owner can read it. It is removed when it is dropped.
    let draft = (tempfile::Builder::new().prefix(".tidings-backup-").tempfile_in(folder))
        .with_context(cannot_write)?;
    tokio::select! {
        written = write_archive(args, draft.as_file().try_clone()?) => {
            written.with_context(|| format!("{name} was not written"))?;
        }
        signal = told_to_stop => bail!("stopped by {signal}; {name} was not written"),
    }
    draft.as_file().sync_all().with_context(cannot_write)?;
    let placed = if args.force { draft.persist(path) } else { draft.persist_noclobber(path) };
    let bytes = placed.map_err(|fault| fault.error).with_context(cannot_write)?.metadata()?.len();
    #[cfg(unix)]
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(cannot_write)?;
    report::note(format_args!("Wrote {name}, {}.", report::counted(bytes, "byte")));
    Ok(())
}

async fn write_archive(args: &Args, mut out: impl Write + Send + 'static) -> anyhow::Result<()> {
    if let Some(data) = args.data.clone() {
        // A thread of its own, which a signal leaves behind.
        let (done, outcome) = oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || done.send(tidings_store::backup(&data, &mut out)))?;
        return Ok(outcome.await??);
    }
    let mut backup = Api::new(&args.remote.server()?).backup().await?;
    while let Some(bytes) = backup.next().await.context("the archive was cut short")? {
        out.write_all(&bytes).context("can't write the archive")?;
    }
    out.flush().context("can't write the archive")
}

pub fn restore(args: RestoreArgs) -> anyhow::Result<Status> {
    remote::block_on(async { Ok(signals::survive_file_size_limit()?) })?;
    let (name, data) = (args.file.display(), args.data.display());
    if is_standard_input(&args.file) {
        tidings_store::restore(&mut io::stdin().lock(), &args.data)?;
    } else {
        let file = File::open(&args.file).with_context(|| format!("can't read {name}"))?;
        let restored = match report::progress(&name.to_string(), file.metadata()?.len()) {
            Some(bar) => {
                tidings_store::restore(&mut BufReader::new(bar.wrap_read(file)), &args.data)
            }
            None => tidings_store::restore(&mut BufReader::new(file), &args.data),
        };
        restored.with_context(|| format!("can't restore {name}"))?;
    }
    report::note(format_args!("Restored. Serve it with `tidings serve --data {data}`."));
    Ok(Status::Success)
}
