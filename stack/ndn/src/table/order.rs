//! The sorted orders of a table.
//!
//! Each order is a treap whose links are stored in the rows. Finding, ranking, adding and removing
//! a row take logarithmic time, with no heap and no recursion.

use super::{Id, Table};

/// The index of one of a table's orders, below [`ORDERS`].
pub(crate) type Order = usize;
pub(crate) const ORDERS: usize = 4;

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A row's node in the treap of one order.
#[derive(Clone, Copy)]
pub(crate) struct Links {
    pub(super) parent: Option<Id>,
    children: [Option<Id>; 2],
    /// The number of rows in this subtree, or zero if the row is not in the order.
    size: u16,
}

impl Links {
    pub(crate) const EMPTY: Self = Self {
        parent: None,
        children: [None; 2],
        size: 0,
    };
}

/// The result of a search in an order.
pub(crate) struct Position {
    /// How many rows come before the position.
    pub(crate) rank: usize,
    /// The row at the position, or `None` at the end.
    pub(crate) id: Option<Id>,
}

/// Returns a row's treap priority. A fixed hash of the row number replaces the usual random one.
fn priority(id: Id) -> u32 {
    let mixed = u32::from(id.get()).wrapping_mul(0x9e37_79b1);
    (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)
}

impl<T> Table<'_, T> {
    /// Finds the first row for which `before` is false.
    pub(crate) fn seek(&self, order: Order, before: impl Fn(Id) -> bool) -> Position {
        let mut position = Position { rank: 0, id: None };
        let mut at = self.roots[order];
        while let Some(id) = at {
            let [left, right] = self.links(order, id).children;
            if before(id) {
                position.rank += self.size(order, left) + 1;
                at = right;
            } else {
                position.id = at;
                at = left;
            }
        }
        position
    }

    pub(crate) fn first(&self, order: Order) -> Option<Id> {
        self.nth(order, 0)
    }

    /// Returns the row that has `rank` rows before it.
    pub(crate) fn nth(&self, order: Order, mut rank: usize) -> Option<Id> {
        let mut id = self.roots[order]?;
        loop {
            let [left, right] = self.links(order, id).children;
            id = match rank.checked_sub(self.size(order, left)) {
                None => left?,
                Some(0) => return Some(id),
                Some(beyond) => {
                    rank = beyond - 1;
                    right?
                }
            };
        }
    }

    pub(crate) fn next(&self, order: Order, mut id: Id) -> Option<Id> {
        if let Some(mut next) = self.links(order, id).children[RIGHT] {
            while let Some(left) = self.links(order, next).children[LEFT] {
                next = left;
            }
            return Some(next);
        }
        loop {
            let parent = self.links(order, id).parent?;
            if self.side(order, parent, id) == LEFT {
                return Some(parent);
            }
            id = parent;
        }
    }

    /// Inserts or moves a row so that it follows every other row for which `before` is true.
    pub(crate) fn link(&mut self, order: Order, id: Id, before: impl Fn(&Self, Id) -> bool) {
        self.unlink(order, id);
        let (mut parent, mut side, mut at) = (None, LEFT, self.roots[order]);
        while let Some(other) = at {
            side = if before(self, other) { RIGHT } else { LEFT };
            let links = self.links_mut(order, other);
            links.size += 1;
            (parent, at) = (at, links.children[side]);
        }
        self.links_mut(order, id).size = 1;
        self.attach(order, parent, side, Some(id));
        while let Some(parent) = self.links(order, id).parent
            && priority(id) > priority(parent)
        {
            self.rotate_up(order, id, parent);
        }
    }

    /// Removes a row from an order, if it is in that order.
    pub(crate) fn unlink(&mut self, order: Order, id: Id) {
        if self.links(order, id).size == 0 {
            return;
        }
        while let Some(child) = (self.links(order, id).children.into_iter().flatten())
            .max_by_key(|&child| priority(child))
        {
            self.rotate_up(order, child, id);
        }
        let mut above = self.links(order, id).parent;
        self.replace(order, id, None);
        *self.links_mut(order, id) = Links::EMPTY;
        while let Some(ancestor) = above {
            let links = self.links_mut(order, ancestor);
            links.size -= 1;
            above = links.parent;
        }
    }

    fn rotate_up(&mut self, order: Order, id: Id, parent: Id) {
        let side = self.side(order, parent, id);
        let inner = self.links(order, id).children[1 - side];
        self.replace(order, parent, Some(id));
        self.attach(order, Some(parent), side, inner);
        self.attach(order, Some(id), 1 - side, Some(parent));
        for changed in [parent, id] {
            let [left, right] = self.links(order, changed).children;
            let size = self.size(order, left) + 1 + self.size(order, right);
            self.links_mut(order, changed).size = size as u16;
        }
    }

    /// Puts `new` in the place of `old` under `old`'s parent.
    fn replace(&mut self, order: Order, old: Id, new: Option<Id>) {
        let parent = self.links(order, old).parent;
        let side = parent.map_or(LEFT, |parent| self.side(order, parent, old));
        self.attach(order, parent, side, new);
    }

    fn attach(&mut self, order: Order, parent: Option<Id>, side: usize, child: Option<Id>) {
        match parent {
            Some(parent) => self.links_mut(order, parent).children[side] = child,
            None => self.roots[order] = child,
        }
        if let Some(child) = child {
            self.links_mut(order, child).parent = parent;
        }
    }

    fn side(&self, order: Order, parent: Id, child: Id) -> usize {
        usize::from(self.links(order, parent).children[RIGHT] == Some(child))
    }

    fn size(&self, order: Order, id: Option<Id>) -> usize {
        id.map_or(0, |id| self.links(order, id).size.into())
    }

    fn links(&self, order: Order, id: Id) -> &Links {
        &self.row(id).links[order]
    }

    fn links_mut(&mut self, order: Order, id: Id) -> &mut Links {
        &mut self.row_mut(id).links[order]
    }
}
