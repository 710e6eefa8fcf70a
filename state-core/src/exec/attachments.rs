//! A node's access to the attachments of its thread.

use super::scope::NodeContext;
use crate::error::Error;
use crate::journal::thread::Journal;
use crate::schema::attachment::Attachment;

impl NodeContext {
    /// As [`Journal::attach`], for the run's thread.
    pub async fn attach(&self, media_type: &str, bytes: &[u8]) -> Result<Attachment, Error> {
        let (_busy, writer) = (self.busy()?, self.scope.shared().writer());
        let stored = async {
            let (attachment, changes) =
                self.own_thread("an attachment")?.attaching(media_type, bytes).await?;
            writer.put_rows(changes.put).await.map(|()| attachment)
        };
        stored.await.map_err(|error| self.halt_if_fatal(error))
    }

    /// As [`Journal::load`], for the run's thread.
    pub async fn load(&self, attachment: &Attachment) -> Result<Vec<u8>, Error> {
        let _busy = self.busy()?;
        self.own_thread("an attachment")?
            .load(attachment)
            .await
            .map_err(|error| self.halt_if_fatal(error))
    }

    /// `wanted` is what the task needs a thread for.
    pub(crate) fn own_thread(&self, wanted: &str) -> Result<Journal, Error> {
        self.scope.shared().writer().journal().ok_or_else(|| {
            Error::Invalid(format!(
                "`{}` uses {wanted}, and only a thread keeps those; run the graph on one, \
                 as `Threads::in_memory()` gives",
                self.task()
            ))
        })
    }
}
