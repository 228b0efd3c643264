//! Follows JSON pointers through a document while it is being parsed.

/// At most 64 pointers, and how far the parser has come along each of them.
pub(super) struct Pointers<'a> {
    pointers: &'a [Vec<String>],
    /// One for each open container that a pointer leads through, outermost first.
    levels: Vec<Level>,
    /// A bit for each pointer that leads through the value that comes next.
    onward: u64,
}

struct Level {
    /// A bit for each pointer that leads through this container.
    through: u64,
    items_seen: usize,
}

impl<'a> Pointers<'a> {
    pub fn new(pointers: &'a [Vec<String>]) -> Self {
        let onward = (0..pointers.len()).fold(0, |bits, index| bits | 1 << index);
        Self { pointers, levels: Vec::new(), onward }
    }

    pub fn open(&mut self) {
        if self.onward != 0 {
            self.levels.push(Level { through: self.onward, items_seen: 0 });
            self.onward = 0;
        }
    }

    /// `depth` is the number of containers that are still open.
    pub fn close(&mut self, depth: usize) {
        self.levels.truncate(depth);
        self.onward = 0;
    }

    /// Moves to the next item of the container at `depth`, which counts from 1, and says whether a
    /// pointer ends there. An array's item has no `name`.
    pub fn end_at_item(&mut self, depth: usize, name: Option<&[u8]>) -> bool {
        self.onward = 0;
        let Some(level) = self.levels.get_mut(depth - 1) else { return false };
        let index = level.items_seen;
        level.items_seen += 1;
        let is_item = |token: &str| match name {
            Some(name) => token.as_bytes() == name,
            None => token.parse() == Ok(index),
        };
        for (bit, pointer) in self.pointers.iter().enumerate() {
            if level.through >> bit & 1 == 1 && is_item(&pointer[depth - 1]) {
                if pointer.len() == depth {
                    self.onward = 0;
                    return true;
                }
                self.onward |= 1 << bit;
            }
        }
        false
    }
}
