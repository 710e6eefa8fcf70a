//! The contract of a store's rows, as tests.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::store::Checked;
use crate::store::clock_and_rng::random_id;
use crate::store::{Acquire, Acquired, Batch, ListQuery, QuestionRow, Row, RowChanges};
use crate::store::{Store, Written};

pub(super) struct Subject<'a> {
    pub store: &'a dyn Store,
    pub id: &'a str,
}

fn row(key: &str, body: u8) -> Row {
    Row { key: key.into(), body: vec![0, body, 255], ..Row::default() }
}

fn putting(put: impl Into<Vec<Row>>) -> RowChanges {
    RowChanges { put: put.into(), ..RowChanges::default() }
}

fn expecting(key: &str, body: Option<u8>, changes: RowChanges) -> RowChanges {
    RowChanges { expect: vec![(key.into(), body.map(|body| row(key, body).body))], ..changes }
}

impl Subject<'_> {
    pub async fn check(&self) -> Checked {
        self.ranges().await?;
        self.conditions().await?;
        self.lists().await?;
        self.with_a_lease().await?;
        self.beside_the_journal().await
    }

    async fn change(&self, changes: RowChanges) -> Checked<bool> {
        self.store.change(self.id.into(), changes).await
    }

    async fn keys(&self, from: &str, limit: usize) -> Checked<String> {
        let rows = self.store.rows(self.id.into(), from.into().."z".into(), limit).await?;
        Ok(Vec::from_iter(rows.into_iter().map(|row| row.key)).join(" "))
    }

    async fn write(&self, batch: Batch) -> Checked<Written> {
        self.store.write(Batch { thread: self.id.into(), token: "t".into(), ..batch }).await
    }

    async fn ranges(&self) -> Checked {
        self.change(putting(["b", "a_", "a/", "B", "z"].map(|key| row(key, 1)))).await?;
        expect!(self.keys("", usize::MAX).await?, "B a/ a_ b", "rows in the order of their bytes");
        expect!(self.keys("a/", 2).await?, "a/ a_", "rows from a key, up to a limit");
        let (just_before, id) = (&self.id[..self.id.len() - 1], self.id.to_owned());
        expect!(self.store.owners(just_before.into(), 1).await?, [id.clone()], "the next owner");
        let owners = self.store.owners(just_before.into(), 2).await?;
        expect!(owners.iter().filter(|owner| **owner == id).count(), 1, "each owner once");
        expect!(
            self.store.owners(id.clone(), 9).await?.contains(&id),
            false,
            "the owners after one"
        );
        let remove = vec!["B".into().."b".into()];
        self.change(RowChanges { remove, ..putting([row("a_", 2)]) }).await?;
        expect!(self.keys("", 9).await?, "a_ b", "a removal, and then a put");
        let append = || self.change(RowChanges { append: Some(row("e/", 0)), ..putting([]) });
        try_join_all([append(), append(), append()]).await?;
        let appended = "e/0000000000 e/0000000001 e/0000000002";
        expect!(self.keys("e", 9).await?, appended, "rows that are appended at once");
        expect!(
            self.store.change(self.id.into(), RowChanges::deletion()).await?,
            true,
            "deleting a thread that has only rows"
        );
        expect!(self.keys("", 9).await?, "", "the rows of a deleted thread");
        Ok(())
    }

    async fn conditions(&self) -> Checked {
        for (before, after) in [(None, 1), (Some(1), 2)] {
            let swap = |_| self.change(expecting("k", before, putting([row("k", after)])));
            let won = try_join_all((0..8).map(swap)).await?.into_iter().filter(|&won| won).count();
            expect!(won, 1, "the winners of a race to change one row");
        }
        let changes = expecting("k", Some(1), RowChanges { deletes_thread: true, ..putting([]) });
        expect!(self.change(changes.clone()).await?, false, "a deletion with a stale condition");
        expect!(self.change(expecting("k", Some(2), changes)).await?, true, "a deletion");
        expect!(self.keys("", 9).await?, "", "the rows after that");
        Ok(())
    }

    async fn lists(&self) -> Checked {
        let list = random_id();
        let ranked = |key: &str, rank: u64| Row { list: Some((list.clone(), rank)), ..row(key, 1) };
        let read = async |after: (u64, &str), until: u64, limit: usize| {
            let query =
                ListQuery { list: list.clone(), after: (after.0, after.1.into()), until, limit };
            Checked::Ok(String::from_iter(
                self.store.listed(query).await?.into_iter().map(|row| row.key),
            ))
        };
        self.change(putting([
            ranked("a", 1 << 62),
            ranked("b", 0),
            ranked("c", 10),
            ranked("d", 9),
        ]))
        .await?;
        expect!(read((0, ""), u64::MAX, usize::MAX).await?, "bdca", "a list");
        expect!(read((0, self.id), 10, 9).await?, "dc", "a list after a row, up to a rank");
        expect!(read((9, ""), u64::MAX, 1).await?, "d", "a list from a rank, up to a limit");
        self.change(putting([row("a", 1), ranked("b", 11)])).await?;
        expect!(read((0, ""), u64::MAX, 9).await?, "dcb", "a list after its rows have changed");
        let counts =
            try_join_all([2, 9].map(|limit| self.store.count(list.clone(), limit))).await?;
        expect!(counts, [2, 3], "the counts of a list");
        let stored = self.store.rows(self.id.into(), "b".into().."c".into(), 1).await?;
        expect!(stored, [Row { thread: self.id.into(), ..ranked("b", 11) }], "a whole row");
        self.store.change(self.id.into(), RowChanges::deletion()).await?;
        expect!(read((0, ""), u64::MAX, 9).await?, "", "a list after a deletion");
        Ok(())
    }

    async fn with_a_lease(&self) -> Checked {
        let by = |token: &str| Acquire {
            thread: self.id.into(),
            token: token.into(),
            ..Acquire::default()
        };
        let creating = |token| Acquire { create: Some("uid".into()), ..by(token) };
        let ask = async |absent: &str, key: &str, request| {
            let changes = expecting(absent, None, putting([row(key, 1)]));
            Checked::Ok(match self.store.change_and_acquire(changes, request).await? {
                Acquired::Granted(info) => info.uid,
                refusal => format!("{refusal:?}"),
            })
        };
        expect!(ask("a", "a", by("s")).await?, "NoThread", "a change and a lease, with no thread");
        expect!(ask("a", "b", creating("s")).await?, "Busy", "a stale change and a lease");
        expect!(self.store.thread(self.id).await?.is_some(), false, "the thread after that");
        expect!(ask("c", "c", creating("t")).await?, "uid", "a change and a lease");
        expect!(self.write(Batch::default()).await?, Written::Done, "a write under that lease");
        expect!(ask("d", "d", creating("u")).await?, "Busy", "a change and a lease that is held");
        let replacing = Acquire { replaces: Some("t".into()), ..by("u") };
        expect!(ask("e", "e", replacing).await?, "uid", "a change and a lease that replaces one");
        let brief = Acquire { take_over: true, duration: Some(Duration::ZERO), ..by("v") };
        expect!(ask("f", "f", brief).await?, "uid", "a change and a lease that is taken over");
        expect!(ask("g", "g", by("w")).await?, "uid", "a change and a lease that has expired");
        expect!(self.keys("", 9).await?, "a c d e f g", "the rows after those");
        self.change(RowChanges::deletion()).await.map(drop)
    }

    async fn beside_the_journal(&self) -> Checked {
        let (thread, token, create) = (self.id.to_owned(), "t".into(), Some("uid".into()));
        let acquire = Acquire { thread: thread.clone(), token, create, ..Acquire::default() };
        self.change(putting([row("k", 1)])).await?;
        self.store.acquire(acquire.clone()).await?;
        self.write(Batch { release: true, ..Batch::default() }).await?;
        expect!(self.keys("", 9).await?, "k", "the rows of a thread that was given up empty");

        self.store.acquire(acquire).await?;
        let (id, digest) = ("q".into(), "d".into());
        let question = QuestionRow { thread, id, digest, open: true, ..QuestionRow::default() };
        let batch = |body: u8| Batch {
            records: vec![(0, vec![1])],
            questions: vec![question.clone()],
            rows: expecting("k", Some(body), putting([row("l", 1)])),
            ..Batch::default()
        };
        expect!(self.write(batch(2)).await?, Written::Stale, "a batch with a stale row");
        expect!(self.store.records(self.id, 0..1).await?.len(), 0, "the records after that");
        expect!(self.write(batch(1)).await?, Written::Done, "a batch with rows");

        let answers = vec![QuestionRow { answer: Some(vec![1]), ..question }];
        let topic = random_id();
        let rung = self.store.bell().next_ring(&topic);
        let answering = |key: &str| RowChanges {
            answers: answers.clone(),
            topics: vec![topic.clone()],
            ..putting([row(key, 1)])
        };
        expect!(self.change(expecting("k", None, answering("m"))).await?, false, "a stale answer");
        expect!(self.change(answering("n")).await?, true, "an answer with rows");
        expect!(self.change(answering("o")).await?, false, "a second answer");
        expect!(self.keys("", 9).await?, "k l n", "the rows after those");
        let last = self.store.last_rows(self.id.into(), String::new().."z".into(), 2).await?;
        expect!(Vec::from_iter(last.iter().map(|row| &row.key)), ["n", "l"], "the last rows");
        let rung = tokio::time::timeout(Duration::from_secs(5), rung).await;
        expect!(rung.is_ok(), true, "the bell after a change");

        let rows = RowChanges { deletes_thread: true, ..RowChanges::default() };
        expect!(self.write(Batch { rows, ..Batch::default() }).await?, Written::Done, "a deletion");
        expect!(self.store.thread(self.id).await?.is_some(), false, "the thread after that batch");
        expect!(self.keys("", 9).await?, "", "its rows");
        Ok(())
    }
}
