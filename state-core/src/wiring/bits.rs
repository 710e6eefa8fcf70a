//! A set of small integers.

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
        if self.0.len() <= at / 64 {
            self.0.resize(at / 64 + 1, 0);
        }
        self.0[at / 64] |= 1 << (at % 64);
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

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, &word)| {
            let rest = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
            rest.take_while(|&word| word != 0)
                .map(move |word| at * 64 + word.trailing_zeros() as usize)
        })
    }

    /// Everything one or more moves away from `from`.
    pub fn reach(from: usize, moves: &[Self], stop_at: Option<usize>) -> Self {
        let mut seen = Self::default();
        let mut todo = vec![from];
        while let Some(at) = todo.pop() {
            let new = moves[at].without(&seen);
            seen.add_all(&new);
            todo.extend(new.iter().filter(|&next| Some(next) != stop_at));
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
