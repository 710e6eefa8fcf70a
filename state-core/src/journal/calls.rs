//! The subgraph calls of one step: from the notes of the open step to a record, and their paths.

use std::collections::HashMap;
use std::fmt::Display;

use super::image::Image;
use super::record::{CallRecord, CallStatus, Memories, Record};
use crate::error::Error;
use crate::frame;
use crate::open_step::{Ending, OpenStep, RunId};

/// Past this many bytes in one step the inner steps are left out, so that its record can be
/// stored. Those that a memory needs are always kept.
const MAX_BYTES: usize = frame::MAX_BYTES / 4;

/// The calls of the open step, in the order of [`OpenStep::calls`]. Unless the step `is_ending`,
/// they are still open.
pub(crate) fn of_step(open: &OpenStep, is_ending: bool) -> Result<Vec<CallRecord>, Error> {
    let made = open.calls()?;
    let places: HashMap<&RunId, usize> =
        made.iter().enumerate().map(|(at, call)| (&call.run, at)).collect();
    let mut room = if is_ending { MAX_BYTES } else { usize::MAX };
    let calls = made.iter().map(|call| {
        let status = match call.fate {
            Ending::Open | Ending::Returned if !is_ending => CallStatus::Open,
            Ending::Returned => CallStatus::Committed,
            Ending::Open | Ending::Abandoned => CallStatus::Dropped,
        };
        let is_needed = call.head.memory.is_some() && status != CallStatus::Dropped;
        let fits = room.checked_sub(open.inner_bytes(&call.run)).map(|left| room = left).is_some();
        let mut records = match (fits || is_needed).then(|| open.inner_records::<Record>(&call.run))
        {
            Some(Err(_)) if open.is_dropped() => Vec::new(),
            records => records.transpose()?.unwrap_or_default(),
        };
        records.iter_mut().for_each(|record| record.next.names.clear());
        Ok(CallRecord {
            within: call.parent.map(|parent| (parent, call.head.step)),
            task: call.head.task.clone(),
            key: call.head.key.clone(),
            memory: call.head.memory.clone(),
            after: call.head.after.as_ref().and_then(|run| places.get(run).copied()),
            status,
            returned: call.head.ending == Ending::Returned,
            records,
        })
    });
    calls.collect()
}

/// Where a run of the open step begins. `memories` are those from before the step.
pub(crate) fn start_of(open: &OpenStep, memories: &Memories, run: &RunId) -> Result<Image, Error> {
    let Some((memory, earlier)) = open.memory_before(run)? else { return Ok(Image::default()) };
    let mut image = Image::of_memory(memories.get(&memory).cloned());
    for run in earlier {
        image = image.after_call(&open.thread, open.inner_records(&run)?)?;
    }
    Ok(Image::of_memory(Some(image.into_memory())))
}

/// Each call's path: `STEP/TASK/KEY` for each level, with `~2` and so on for its later attempts.
pub(crate) fn paths(step: u64, calls: &[CallRecord]) -> Vec<String> {
    let escaped = |part: &dyn Display| {
        part.to_string().replace('%', "%25").replace('/', "%2F").replace('~', "%7E")
    };
    let (mut paths, mut attempts) = (Vec::<String>::new(), HashMap::<String, u32>::new());
    for call in calls {
        let around =
            call.within.and_then(|(parent, step)| Some(format!("{}/{step}", paths.get(parent)?)));
        let path = format!(
            "{}/{}/{}",
            around.unwrap_or(step.to_string()),
            escaped(&call.task),
            escaped(&call.key)
        );
        paths.push(
            match attempts.entry(path.clone()).and_modify(|count| *count += 1).or_insert(1) {
                1 => path,
                attempt => format!("{path}~{attempt}"),
            },
        );
    }
    paths
}
