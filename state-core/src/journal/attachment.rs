//! Images and documents, which a thread keeps beside its records.

use super::row_keys as keys;
use super::thread::Journal;
use crate::error::Error;
use crate::frame;
use crate::schema::attachment::Attachment;
use crate::schema::json::sha256;
use crate::store::rows::{Row, RowChanges};

const MAX_BYTES: usize = 128 << 20;
const MAX_MEDIA_TYPE_BYTES: usize = 255;

/// How a value's JSON begins to name an attachment.
const MARK: &str = "\"$attachment\":\"";

fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The hashes of the attachments in some JSON.
pub(crate) fn named_in(json: &[u8]) -> impl Iterator<Item = &str> {
    let after_marks = str::from_utf8(json).unwrap_or_default().split(MARK).skip(1);
    after_marks.filter_map(|rest| rest.split('"').next().filter(|hash| is_hash(hash)))
}

impl Row {
    pub(crate) fn of_attachment(hash: &str, bytes: &[u8]) -> Self {
        Self { key: keys::attached_bytes(hash), body: frame::raw(bytes), ..Self::default() }
    }

    pub(crate) fn into_attached_bytes(self) -> Result<Vec<u8>, Error> {
        let hash = self.key.trim_start_matches(keys::ATTACHED_BYTES);
        let what = format!("the attachment {hash} of thread {:?}", self.thread);
        let bytes = frame::unraw(self.body, &what)?;
        match sha256(&bytes) == hash {
            true => Ok(bytes),
            false => Err(Error::damaged(what, "its bytes do not match their hash")),
        }
    }
}

impl Journal {
    /// Stores up to 128 MiB in this thread, unless it has those bytes already. It needs no lease,
    /// and the thread need not exist yet.
    ///
    /// The bytes last until a prune or an erasure leaves nothing in the thread that names them. A text
    /// names them with the word `$attachment` and then their hash.
    pub async fn attach(&self, media_type: &str, bytes: &[u8]) -> Result<Attachment, Error> {
        self.check_key().await?;
        loop {
            let (attachment, changes) = self.attaching(media_type, bytes).await?;
            if self.change(changes).await? {
                return Ok(attachment);
            }
        }
    }

    /// The changes expect that no prune takes the bytes meanwhile.
    pub(crate) async fn attaching(
        &self,
        media_type: &str,
        bytes: &[u8],
    ) -> Result<(Attachment, RowChanges), Error> {
        if bytes.len() > MAX_BYTES || media_type.len() > MAX_MEDIA_TYPE_BYTES {
            let reason = format!(
                "it may have {} MiB, and a media type of {MAX_MEDIA_TYPE_BYTES} bytes; split it",
                MAX_BYTES >> 20
            );
            return Err(Error::unstorable("the attachment", reason));
        }
        let (attachment, mut changes) = (Attachment::of(media_type, bytes), RowChanges::default());
        let sha256 = attachment.sha256();
        let (key, thread) = (keys::attachment(sha256), self.store()?.thread(&self.id).await);
        let open_step = thread.map_err(Error::store)?.map_or(0, |thread| thread.steps.end);
        let known = self.row(&key).await?;
        changes.expect(&key, known.as_ref());
        changes.set(&key, &open_step, None)?;
        changes.put.extend(known.is_none().then(|| Row::of_attachment(sha256, bytes)));
        Ok((attachment, changes))
    }

    /// Reads an attachment's bytes, and checks them against its hash.
    pub async fn load(&self, attachment: &Attachment) -> Result<Vec<u8>, Error> {
        let Attachment { sha256, size, .. } = attachment;
        let row = match is_hash(sha256) {
            true => self.row(&keys::attached_bytes(sha256)).await?,
            false => None,
        };
        let what =
            || format!("the attachment {sha256:?} of {size} bytes, in thread {:?},", self.id);
        let bytes = row.map(Row::into_attached_bytes).transpose()?;
        bytes
            .filter(|bytes| bytes.len() as u64 == *size)
            .ok_or_else(|| Error::NotFound { what: what() })
    }
}
