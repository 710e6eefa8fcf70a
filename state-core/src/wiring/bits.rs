//! A set of small integers.

/// Up to 64 members of a set: which word they are in, and their bits.
pub(crate) type Word = (usize, u64);

pub(crate) fn members((at, word): Word) -> impl Iterator<Item = usize> {
    let rest = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
    rest.take_while(|&word| word != 0).map(move |word| at * 64 + word.trailing_zeros() as usize)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    #[inline]
    pub fn has(&self, at: usize) -> bool {
        self.0.get(at / 64).is_some_and(|word| word >> (at % 64) & 1 == 1)
    }

    /// Whether it was new.
    pub fn insert(&mut self, at: usize) -> bool {
        let new = !self.has(at);
        *self.word_mut(at / 64) |= 1 << (at % 64);
        new
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add_all(&mut self, other: &Self) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }

    pub fn without(&self, other: &Self) -> Self {
        let others = other.0.iter().chain(std::iter::repeat(&0));
        Self(self.0.iter().zip(others).map(|(word, other)| word & !other).collect())
    }

    /// Keeps only what `other` has too, and says whether that lost anything.
    pub fn keep_shared(&mut self, other: &Self) -> bool {
        let mut lost = false;
        for (at, word) in self.0.iter_mut().enumerate() {
            lost |= *word & !other.word(at) != 0;
            *word &= other.word(at);
        }
        lost
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.words().flat_map(members)
    }

    /// An empty set with room for the integers below `end`, and no more.
    pub fn below(end: usize) -> Self {
        Self(vec![0; end.div_ceil(64)])
    }

    /// The words that have a member.
    pub fn words(&self) -> impl Iterator<Item = Word> {
        self.0.iter().copied().enumerate().filter(|&(_, word)| word != 0)
    }

    pub fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    pub fn word_mut(&mut self, at: usize) -> &mut u64 {
        if self.0.len() <= at {
            self.0.resize(at + 1, 0);
        }
        &mut self.0[at]
    }

    /// Everything one or more moves away from `from`.
    pub fn reach(from: usize, moves: &[Self], stop_at: Option<usize>) -> Self {
        let mut seen = Self::below(moves.len());
        let mut todo = vec![from];
        while let Some(at) = todo.pop() {
            for (at, word) in moves[at].words() {
                let new = word & !seen.word(at);
                *seen.word_mut(at) |= new;
                todo.extend(members((at, new)).filter(|&next| Some(next) != stop_at));
            }
        }
        seen
    }

    /// For each start, everything one or more moves away.
    pub fn closure(mut moves: Vec<Self>) -> Vec<Self> {
        for via in 0..moves.len() {
            let onward = moves[via].clone();
            moves.iter_mut().filter(|row| row.has(via)).for_each(|row| row.add_all(&onward));
        }
        moves
    }
}

impl FromIterator<usize> for Bits {
    fn from_iter<I: IntoIterator<Item = usize>>(items: I) -> Self {
        let mut bits = Self::default();
        items.into_iter().for_each(|at| _ = bits.insert(at));
        bits
    }
}
