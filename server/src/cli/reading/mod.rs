//! Reading queues and printing their messages, for every command that does.

mod cursor;
mod printer;
mod record;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) use cursor::{Cursor, Subscription};
pub(super) use printer::Printer;
pub(super) use record::{Body, Record, plain_body};

/// Prints what the queues held at the start, merged by age.
pub(super) async fn catch_up(cursors: &mut [Cursor], printer: &mut Printer) -> anyhow::Result<()> {
    let mut oldest = BinaryHeap::new();
    for (index, cursor) in cursors.iter_mut().enumerate() {
        cursor.refill().await?;
        oldest.extend(cursor.next_age().map(|age| Reverse((age, index))));
    }
    while printer.wants_more()
        && let Some(Reverse((_, index))) = oldest.pop()
    {
        printer.take_from(&mut cursors[index])?;
        if cursors[index].is_drained() {
            settle(cursors, printer).await?;
            cursors[index].refill().await?;
        }
        oldest.extend(cursors[index].next_age().map(|age| Reverse((age, index))));
    }
    settle(cursors, printer).await
}

/// Output comes before the commit, so an interruption may repeat messages but never skips one.
pub(super) async fn settle(cursors: &mut [Cursor], printer: &mut Printer) -> anyhow::Result<()> {
    printer.flush()?;
    for cursor in cursors {
        cursor.commit().await?;
    }
    Ok(())
}
