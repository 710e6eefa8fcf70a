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

    #[inline]
    pub fn word(&self, at: usize) -> u64 {
        self.0.get(at).copied().unwrap_or(0)
    }

    #[inline]
    pub fn word_mut(&mut self, at: usize) -> &mut u64 {
        if self.0.len() <= at {
            self.0.resize(at + 1, 0);
        }
        &mut self.0[at]
    }

    /// Everything one or more moves away from `from`.
    pub fn reach(from: usize, moves: &[Self], stop_at: Option<usize>) -> Self {
        Self::reach_by(moves)(from, stop_at)
    }

    /// [`reach`](Self::reach), for many starts. It skips the empty words of each row once for all.
    pub fn reach_by(moves: &[Self]) -> impl Fn(usize, Option<usize>) -> Self + use<> {
        let moves = Vec::from_iter(moves.iter().map(|row| Vec::from_iter(row.words())));
        move |from, stop_at| {
            let (mut seen, mut todo) = (Self::below(moves.len()), vec![from]);
            while let Some(at) = todo.pop() {
                for &(at, word) in &moves[at] {
                    let new = word & !seen.0[at];
                    if new != 0 {
                        seen.0[at] |= new;
                        todo.extend(members((at, new)).filter(|&next| Some(next) != stop_at));
                    }
                }
            }
            seen
        }
    }

    /// For each start, everything one or more moves away.
    pub fn closure(moves: &[Self]) -> Vec<Self> {
        let mut known: Vec<Option<Self>> = vec![None; moves.len()];
        for from in Self::postorder(moves) {
            // What lies beyond an earlier start is taken over whole, and never visited.
            let (mut seen, mut visited) = (moves[from].clone(), Self::default());
            while let Some(at) = seen.first_outside(&visited) {
                visited.insert(at);
                seen.add_all(known[at].as_ref().unwrap_or(&moves[at]));
                known[at].iter().for_each(|beyond| visited.add_all(beyond));
            }
            known[from] = Some(seen);
        }
        known.into_iter().flatten().collect()
    }

    /// Every start, each after those that it leads to, as far as loops allow. The walk begins at 0.
    pub fn postorder(moves: &[Self]) -> Vec<usize> {
        let (mut order, mut seen) = (Vec::new(), Self::default());
        for start in 0..moves.len() {
            let mut path = Vec::from_iter(seen.insert(start).then_some(start));
            while let Some(&at) = path.last() {
                match moves[at].first_outside(&seen) {
                    Some(next) => path.extend(seen.insert(next).then_some(next)),
                    None => order.extend(path.pop()),
                }
            }
        }
        order
    }

    fn first_outside(&self, other: &Self) -> Option<usize> {
        let at = (0..self.0.len()).find(|&at| self.0[at] & !other.word(at) != 0)?;
        members((at, self.0[at] & !other.word(at))).next()
    }
}

impl FromIterator<usize> for Bits {
    fn from_iter<I: IntoIterator<Item = usize>>(items: I) -> Self {
        let mut bits = Self::default();
        items.into_iter().for_each(|at| _ = bits.insert(at));
        bits
    }
}
