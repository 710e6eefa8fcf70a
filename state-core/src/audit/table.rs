//! Sets of places, kept so that the search over pairs touches little memory.

use std::mem::{replace, take};

use crate::wiring::bits::{Bits, Word};

/// How many neighbouring rows lie side by side in memory. A row is read along its words, and a new
/// pair is also written down a column, so neither order alone suits the processor's cache.
const BAND: usize = 8;

/// A set for each row, which knows which of its members are news.
pub(super) struct Table {
    words: usize,
    /// Each word's members and its news.
    cells: Vec<[u64; 2]>,
    /// By row, the words that have news.
    with_news: Vec<Vec<u16>>,
}

impl Table {
    pub fn new(rows: usize, members: usize) -> Self {
        let words = members.div_ceil(64);
        let cells = vec![[0; 2]; rows.next_multiple_of(BAND) * words];
        Self { words, cells, with_news: vec![Vec::new(); rows] }
    }

    pub fn width(&self) -> usize {
        self.words
    }

    fn cell(&self, row: usize, at: usize) -> usize {
        (row / BAND * self.words + at) * BAND + row % BAND
    }

    pub fn word(&self, row: usize, at: usize) -> u64 {
        self.cells[self.cell(row, at)][0]
    }

    pub fn words(&self, row: usize) -> impl Iterator<Item = Word> {
        (0..self.words).map(move |at| (at, self.word(row, at)))
    }

    pub fn add_quietly(&mut self, row: usize, (at, word): Word) {
        let cell = self.cell(row, at);
        self.cells[cell][0] |= word;
    }

    /// Says whether this gave a row with no news its first.
    #[inline]
    pub fn add(&mut self, row: usize, (at, word): Word) -> bool {
        let cell = self.cell(row, at);
        let [known, news] = &mut self.cells[cell];
        let new = word & !replace(known, *known | word);
        if new == 0 || replace(news, *news | new) != 0 {
            return false;
        }
        self.with_news[row].push(at as u16);
        self.with_news[row].len() == 1
    }

    pub fn take_news(&mut self, row: usize, news: &mut Vec<Word>) {
        while let Some(at) = self.with_news[row].pop().map(usize::from) {
            let cell = self.cell(row, at);
            news.push((at, take(&mut self.cells[cell][1])));
        }
    }
}

/// A set that is emptied in the time that it took to fill.
#[derive(Default)]
pub(super) struct Scratch {
    bits: Bits,
    words: Vec<usize>,
}

impl Scratch {
    #[inline]
    pub fn add(&mut self, (at, word): Word) {
        let known = self.bits.word_mut(at);
        if replace(known, *known | word) == 0 && word != 0 {
            self.words.push(at);
        }
    }

    pub fn move_to(&mut self, words: &mut Vec<Word>) {
        words.extend(self.words.drain(..).map(|at| (at, take(self.bits.word_mut(at)))));
    }
}
