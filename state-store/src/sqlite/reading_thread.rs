//! The one thread that reads. Most reads take less time than it takes to wake a thread, so under
//! load this one goes from each to the next without sleeping.

use std::sync::mpsc;
use std::thread::JoinHandle;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::connection::explain;
use super::reader::Reader;

type Read = Box<dyn FnOnce(&mut Reader) + Send>;

/// Only a drop takes its parts.
pub(super) struct ReadingThread(Option<(mpsc::Sender<Read>, JoinHandle<()>)>);

impl ReadingThread {
    pub fn start(mut reader: Reader) -> std::io::Result<Self> {
        let (reads, queue) = mpsc::channel::<Read>();
        let serve = move || queue.into_iter().for_each(|read| read(&mut reader));
        let thread = std::thread::Builder::new().name("state-store-read".into()).spawn(serve)?;
        Ok(Self(Some((reads, thread))))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let (caller, reply) = oneshot::channel();
        let read = move |reader: &mut Reader| {
            if !caller.is_closed() {
                let _ = caller.send(reader.read(query).map_err(explain));
            }
        };
        if let Some((reads, _)) = &self.0 {
            let _ = reads.send(Box::new(read));
        }
        reply.await.unwrap_or_else(|_| Err("its reading thread has stopped".into()))
    }
}

impl Drop for ReadingThread {
    /// It waits for the connection to close, since the last one to do so folds the log into the file.
    fn drop(&mut self) {
        if let Some((reads, thread)) = self.0.take() {
            drop(reads);
            let _ = thread.join();
        }
    }
}
