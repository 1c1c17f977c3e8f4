//! Where a client sits: its device's board, its slot there, and its class's row.

use crate::sched::board::{Account, Board, Slot};
use crate::sched::control::Class;

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub board: &'a Board,
    pub index: usize,
    pub row: usize,
    /// As it was when the lease was last renewed.
    pub class: Class,
}

impl<'a> Place<'a> {
    pub fn slot(&self) -> &'a Slot {
        &self.board.slots[self.index]
    }

    pub fn account(&self) -> &'a Account {
        &self.board.accounts[self.row]
    }
}
