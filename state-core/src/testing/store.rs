//! The contract of a [`Store`], as tests.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::Failure;
use crate::store::clock_and_rng::random_id;
use crate::store::contract::NoCache;
use crate::store::rows::RowChanges;
use crate::store::{Acquire, Acquired, Batch, QuestionQuery, QuestionRow, Store, Written};
use crate::{BoxError, Status, ThreadInfo};

pub(super) type Checked<T = ()> = Result<T, BoxError>;

macro_rules! expect {
    ($got:expr, $wanted:expr, $what:literal) => {{
        let (got, wanted) = ($got, $wanted);
        if got != wanted {
            return Err(format!("{}: expected {wanted:?}, got {got:?}", $what).into());
        }
    }};
}

/// Checks every rule of [`Store`], and names the first that is broken.
///
/// It makes threads with random ids and deletes them again, so the store need not be empty. A store
/// that has no cache passes without one.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let store = state_core::store::MemoryStore::default();
/// state_core::testing::check_store(&store).await.unwrap();
/// # }
/// ```
pub async fn check_store(store: &dyn Store) -> Result<(), Failure> {
    macro_rules! cases {
        ($($case:ident),*) => {$(
            let subject = Subject { store, id: format!("{} '\"%_\\/<é>;--", random_id()) };
            let checked = subject.$case().await;
            let checked = checked.and(subject.delete(&subject.id).await);
            checked.map_err(|error| Failure(format!("the store fails `{}`: {error}", stringify!($case))))?;
        )*};
    }
    cases!(
        creation, leases, expiry, records, conditions, notes, questions, closing, graphs, deletion,
        listing, races, cache, rows
    );
    Ok(())
}

struct Subject<'a> {
    store: &'a dyn Store,
    id: String,
}

/// Every byte value, so that nothing can be treated as text.
fn bytes(seed: u8) -> Vec<u8> {
    (0..=255_u8).map(|byte| byte.wrapping_add(seed)).collect()
}

fn with_records(steps: impl IntoIterator<Item = u8>) -> Batch {
    Batch {
        records: steps.into_iter().map(|step| (step.into(), bytes(step))).collect(),
        ..Batch::default()
    }
}

fn with_notes(notes: &[(&str, Option<u8>)]) -> Batch {
    Batch {
        notes: notes.iter().map(|(key, seed)| ((*key).into(), seed.map(bytes))).collect(),
        ..Batch::default()
    }
}

impl Subject<'_> {
    async fn rows(&self) -> Checked {
        super::rows::Subject { store: self.store, id: &self.id }.check().await
    }

    async fn delete(&self, id: &str) -> Checked<bool> {
        self.store.change(id.into(), RowChanges::deletion()).await
    }

    /// Answers each of these questions, under this digest.
    async fn answer(&self, ids: &[&str], digest: &str, answer: Vec<u8>) -> Checked<bool> {
        let row = |id: &&str| QuestionRow {
            digest: digest.into(),
            answer: Some(answer.clone()),
            ..self.question(id)
        };
        let changes =
            RowChanges { answers: ids.iter().map(row).collect(), ..RowChanges::default() };
        self.store.change(self.id.clone(), changes).await
    }

    async fn cache(&self) -> Checked {
        let (key, minute) = (random_id(), Duration::from_secs(60));
        match self.store.cached(&key).await {
            Err(error) if error.is::<NoCache>() => return Ok(()),
            found => expect!(found?, None, "a result that was never cached"),
        }
        for (seed, keep_for) in [(1, Duration::MAX), (2, minute)] {
            self.store.put_cached(&key, bytes(seed), keep_for).await?;
            self.store.put_cached(&random_id(), bytes(0), Duration::ZERO).await?;
            expect!(
                self.store.cached(&key).await?,
                Some(bytes(seed)),
                "the result that was cached last"
            );
        }
        Ok(())
    }

    async fn take(&self, token: &str, request: Acquire) -> Checked<bool> {
        let request = Acquire {
            thread: self.id.clone(),
            token: token.into(),
            create: Some("uid".into()),
            ..request
        };
        Ok(matches!(self.store.acquire(request).await?, Acquired::Granted(_)))
    }

    async fn write_as(&self, token: &str, batch: Batch) -> Checked<Written> {
        self.store.write(Batch { thread: self.id.clone(), token: token.into(), ..batch }).await
    }

    async fn write(&self, batch: Batch) -> Checked {
        expect!(self.write_as("a", batch).await?, Written::Done, "the holder's write");
        Ok(())
    }

    /// Makes the thread with one record, held by "a".
    async fn make(&self) -> Checked {
        expect!(self.take("a", Acquire::default()).await?, true, "a new thread's lease");
        self.write(with_records([0])).await
    }

    async fn info(&self) -> Checked<ThreadInfo> {
        Ok(self.store.thread(&self.id).await?.ok_or("the thread is missing")?)
    }

    async fn note_keys(&self, prefix: &str) -> Checked<Vec<String>> {
        let mut keys: Vec<String> =
            self.store.notes(&self.id, prefix).await?.into_iter().map(|(key, _)| key).collect();
        keys.sort_unstable();
        Ok(keys)
    }

    fn question(&self, id: &str) -> QuestionRow {
        QuestionRow {
            thread: self.id.clone(),
            id: id.into(),
            digest: "d".into(),
            open: true,
            body: bytes(1),
            answer: None,
            keeps_answer: false,
        }
    }

    async fn ask(&self, ids: &[&str]) -> Checked {
        self.write(Batch {
            questions: ids.iter().map(|id| self.question(id)).collect(),
            ..Batch::default()
        })
        .await
    }

    async fn creation(&self) -> Checked {
        let request = Acquire { thread: self.id.clone(), token: "a".into(), ..Acquire::default() };
        expect!(
            self.store.acquire(request.clone()).await?,
            Acquired::NoThread,
            "a lease without `create`"
        );
        self.take("a", Acquire::default()).await?;
        self.write(Batch { release: true, ..Batch::default() }).await?;
        expect!(self.store.thread(&self.id).await?, None, "a thread released with no records");
        self.make().await?;
        let again = self.store.acquire(Acquire { create: Some("other".into()), ..request }).await?;
        let info = self.info().await?;
        expect!(
            (&*info.id, &*info.uid, &info.steps, info.held),
            (&*self.id, "uid", &(0..1), true),
            "the summary"
        );
        expect!(again, Acquired::Granted(info), "acquiring again under the same token");
        Ok(())
    }

    async fn leases(&self) -> Checked {
        self.make().await?;
        let replacing =
            |token: &str| Acquire { replaces: Some(token.into()), ..Acquire::default() };
        expect!(self.take("b", Acquire::default()).await?, false, "a held lease");
        expect!(self.take("b", replacing("x")).await?, false, "replacing another token");
        expect!(
            self.write_as("b", with_records([1])).await?,
            Written::LeaseLost,
            "a stranger's write"
        );
        expect!(self.take("b", replacing("a")).await?, true, "replacing the holder");
        expect!(
            self.take("c", Acquire { take_over: true, ..Acquire::default() }).await?,
            true,
            "taking over"
        );
        expect!(self.write_as("b", with_records([1])).await?, Written::LeaseLost, "a late write");
        self.write_as("c", Batch { release: true, ..Batch::default() }).await?;
        expect!(
            self.write_as("c", with_records([1])).await?,
            Written::LeaseLost,
            "a write after release"
        );
        expect!(
            (self.info().await?.held, self.info().await?.steps),
            (false, 0..1),
            "the thread after all that"
        );
        expect!(self.take("d", Acquire::default()).await?, true, "a released lease");
        Ok(())
    }

    async fn expiry(&self) -> Checked {
        self.make().await?;
        let brief = Duration::from_millis(1);
        self.take("a", Acquire { duration: Some(brief), ..Acquire::default() }).await?;
        tokio::time::sleep(brief * 30).await;
        expect!(self.info().await?.held, false, "`held` after expiry");
        self.write(Batch { renew: Some(Duration::from_secs(3600)), ..Batch::default() }).await?;
        expect!(self.take("b", Acquire::default()).await?, false, "a renewed lease");
        self.write(Batch { renew: Some(brief), ..Batch::default() }).await?;
        tokio::time::sleep(brief * 30).await;
        expect!(self.take("b", Acquire::default()).await?, true, "an expired lease");
        expect!(
            self.write_as("a", with_records([1])).await?,
            Written::LeaseLost,
            "its old holder's write"
        );
        Ok(())
    }

    async fn records(&self) -> Checked {
        self.make().await?;
        self.write(Batch { base: Some(9), status: Some(Status::Paused), ..with_records(1..12) })
            .await?;
        expect!(
            self.store.records(&self.id, 8..11).await?,
            with_records(8..11).records,
            "a range of records"
        );
        self.write(Batch {
            records: vec![(10, vec![7; 3 << 20])],
            prune_before: Some(10),
            ..Batch::default()
        })
        .await?;
        let wanted = vec![(self.id.clone(), 10..11), (random_id(), 0..9), (self.id.clone(), 0..12)];
        let small = self.store.small_records(wanted, 256).await?;
        let is_right = small.is_empty() || small == [vec![], vec![], vec![(11, bytes(11))]];
        expect!(is_right, true, "the small records of several threads");
        let rest = self.store.records(&self.id, 0..u64::MAX).await?;
        expect!(
            rest == [(10, vec![7; 3 << 20]), (11, bytes(11))],
            true,
            "the records after a replace and a prune"
        );
        let info = self.info().await?;
        expect!(
            (info.steps, info.base, info.status, info.updated_at > 0),
            (10..12, 9, Status::Paused, true),
            "the summary"
        );
        Ok(())
    }

    async fn conditions(&self) -> Checked {
        self.make().await?;
        self.write(with_notes(&[("k", Some(1))])).await?;
        let attempt = |end: u64, notes: &[(&str, Option<u8>)]| {
            let changes = Batch { close_step: true, release: true, ..with_records([1]) };
            self.write_as(
                "a",
                Batch { expect_end: Some(end), expect_notes: with_notes(notes).notes, ..changes },
            )
        };
        expect!(attempt(2, &[]).await?, Written::Stale, "a wrong end");
        expect!(attempt(1, &[("k", Some(2))]).await?, Written::Stale, "a note with another value");
        expect!(attempt(1, &[("k", None)]).await?, Written::Stale, "a note that should be absent");
        expect!(
            attempt(1, &[("k", Some(1)), ("x", Some(1))]).await?,
            Written::Stale,
            "a note that is absent"
        );
        expect!(
            attempt(1, &[("k", Some(1)), ("x", None)]).await?,
            Written::Done,
            "true conditions, after false ones"
        );
        Ok(())
    }

    async fn notes(&self) -> Checked {
        self.make().await?;
        self.write(with_notes(&[
            ("a/1", Some(1)),
            ("a/2", Some(2)),
            ("A/3", Some(3)),
            ("a0", Some(4)),
            ("%_", Some(5)),
        ]))
        .await?;
        expect!(self.note_keys("a/").await?, ["a/1", "a/2"], "a prefix");
        expect!(self.note_keys("%").await?, ["%_"], "a prefix that is a pattern in SQL");
        expect!(self.note_keys("").await?.len(), 5, "all notes");
        self.write(with_notes(&[("a/1", None), ("a/2", Some(9)), ("gone", None)])).await?;
        expect!(
            self.store.notes(&self.id, "a/").await?,
            [("a/2".to_owned(), bytes(9))],
            "a delete and a replace"
        );
        Ok(())
    }

    async fn questions(&self) -> Checked {
        self.make().await?;
        self.ask(&["q2", "q1"]).await?;
        let answer = async |id, digest, seed| self.answer(&[id], digest, bytes(seed)).await;
        expect!(answer("q1", "other", 1).await?, false, "an answer with another digest");
        expect!(answer("q9", "d", 1).await?, false, "an answer to no question");
        expect!(answer("q1", "d", 2).await?, true, "the first answer");
        expect!(answer("q1", "d", 3).await?, false, "a second answer");
        expect!(
            self.answer(&["q2", "q1"], "d", bytes(3)).await?,
            false,
            "two answers, of which one is a second"
        );
        let both =
            [QuestionRow { answer: Some(bytes(2)), ..self.question("q1") }, self.question("q2")];
        let read = |query| self.store.questions(query);
        expect!(read(QuestionQuery::Open(&self.id)).await?, &both, "the open questions");
        expect!(read(QuestionQuery::One(&self.id, "q2")).await?, &both[1..], "one question");
        expect!(read(QuestionQuery::OpenAfter(&self.id, "", 1)).await?, &both[..1], "a first page");
        expect!(
            read(QuestionQuery::OpenAfter(&self.id, "q1", 1)).await?,
            &both[1..],
            "a second page"
        );
        self.ask(&["q1"]).await?;
        expect!(answer("q1", "d", 4).await?, true, "an answer to a question that was replaced");
        Ok(())
    }

    async fn closing(&self) -> Checked {
        self.make().await?;
        self.ask(&["q1"]).await?;
        self.write(with_notes(&[("old", Some(1))])).await?;
        self.write(Batch {
            close_step: true,
            questions: vec![self.question("q2")],
            ..with_notes(&[("new", Some(1))])
        })
        .await?;
        expect!(self.note_keys("").await?, ["new"], "the notes after a step is closed");
        expect!(
            self.store.questions(QuestionQuery::Open(&self.id)).await?,
            [],
            "its open questions"
        );
        expect!(
            self.store.questions(QuestionQuery::All(&self.id)).await?.len(),
            2,
            "all its questions"
        );
        expect!(
            self.answer(&["q1"], "d", bytes(1)).await?,
            false,
            "an answer to a closed question"
        );
        Ok(())
    }

    async fn graphs(&self) -> Checked {
        self.make().await?;
        for _ in 0..2 {
            self.write(Batch {
                graphs: vec![("check_store".into(), bytes(1))],
                ..Batch::default()
            })
            .await?;
        }
        expect!(
            self.store.graph("check_store").await?,
            Some(bytes(1)),
            "a description stored twice"
        );
        expect!(self.store.graph(&self.id).await?, None, "an unknown description");
        Ok(())
    }

    async fn deletion(&self) -> Checked {
        self.make().await?;
        self.ask(&["q1"]).await?;
        self.write(Batch { notes: with_notes(&[("k", Some(1))]).notes, ..with_records([1]) })
            .await?;
        expect!(
            (self.delete(&self.id).await?, self.delete(&self.id).await?),
            (true, false),
            "deleting twice"
        );
        expect!(
            self.write_as("a", with_records([2])).await?,
            Written::LeaseLost,
            "a write after a delete"
        );
        self.make().await?;
        expect!(
            self.store.records(&self.id, 0..9).await?.len(),
            1,
            "the records of a thread made again"
        );
        expect!(self.note_keys("").await?.len(), 0, "its notes");
        expect!(self.store.questions(QuestionQuery::All(&self.id)).await?, [], "its questions");
        Ok(())
    }

    async fn listing(&self) -> Checked {
        let ids = ["B", "a", "b", "é"].map(|suffix| format!("{}{suffix}", self.id));
        for (id, status) in
            ids.iter().zip([Status::Done, Status::Paused, Status::Done, Status::Stopped]).rev()
        {
            let subject = Subject { store: self.store, id: id.clone() };
            subject.make().await?;
            subject.write(Batch { status: Some(status), ..Batch::default() }).await?;
        }
        let mut pages = Vec::new();
        for (after, status, limit) in
            [(&self.id, None, 3), (&ids[2], None, 1), (&self.id, Some(Status::Done), 2)]
        {
            pages.extend(
                self.store.threads(after, status, limit).await?.into_iter().map(|info| info.id),
            );
        }
        try_join_all(ids.iter().map(|id| self.delete(id))).await?;
        expect!(
            pages,
            [0, 1, 2, 3, 0, 2].map(|at| ids[at].clone()),
            "two pages in byte order, then a filtered one"
        );
        Ok(())
    }

    async fn races(&self) -> Checked {
        let tokens = ["a", "b", "c", "d", "e", "f", "g", "h"];
        let winners = |results: Vec<bool>| results.into_iter().filter(|&won| won).count();
        expect!(
            winners(try_join_all(tokens.map(|token| self.take(token, Acquire::default()))).await?),
            1,
            "racing leases"
        );
        self.take("a", Acquire { take_over: true, ..Acquire::default() }).await?;
        let append = async |_| {
            Ok::<_, BoxError>(
                self.write_as("a", Batch { expect_end: Some(0), ..with_records([0]) }).await?
                    == Written::Done,
            )
        };
        expect!(winners(try_join_all(tokens.map(append)).await?), 1, "racing appends");
        self.ask(&["q"]).await?;
        expect!(
            winners(try_join_all(tokens.map(|by| self.answer(&["q"], "d", by.into()))).await?),
            1,
            "racing answers"
        );
        Ok(())
    }
}
