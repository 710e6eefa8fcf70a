//! One HTML file that shows a thread. Values are turned into text here, since JavaScript would
//! round their large integers, and the script only ever sets them as text.

mod layout;
mod steps;

use anyhow::Result;
use serde_json::json;
use state_core::{Journal, Question, Reply};

use crate::wording::{self as output, each_entry, list, spending, status, text, time};

pub async fn render(journal: &Journal) -> Result<String> {
    let (info, description) = (journal.info().await?, journal.description().await?);
    let (audit, view) = (description.audit(), journal.view(None).await?);
    let mut steps = steps::Steps::new(&audit);
    each_entry(journal, None, 0, usize::MAX, |entry| steps.add(entry)).await?;
    let fields = audit.fields.iter().map(|field| json!({ "name": text(&field.name), "merge": field.merge, "owner": field.owner.as_ref().map(text) }));
    let data = json!({
        "thread": text(&info.id),
        "graph": text(&audit.state),
        "status": status(&info),
        "caller": view.caller.as_ref().map(output::json),
        "spent": text(spending(&view.spent)),
        "next": Vec::from_iter(view.next.iter().map(|task| text(&task.node))),
        "stops": steps::stops(&view.stops),
        "calls": steps::calls(&journal.open_calls().await?),
        "fields": Vec::from_iter(fields),
        "questions": Vec::from_iter(journal.questions().await?.iter().map(question)),
        "steps": steps.rendered,
        "picture": layout::lay_out(&description),
    });
    // With no `<` in it, the data cannot end its own element.
    let data = data.to_string().replace('<', "\\u003c");
    let page = include_str!("page.html")
        .replace("/* style */", include_str!("page.css"))
        .replace("/* script */", include_str!("page.js"));
    Ok(page.replace("/* data */", &data))
}

fn question(question: &Question) -> serde_json::Value {
    let (tone, verdict) = match question.answer.as_ref().map(|answer| (&answer.reply, &answer.by)) {
        _ if question.void => ("warn", "void: the node came back with another payload".into()),
        Some((Reply::Approved, by)) => ("good", format!("approved by {by}")),
        Some((Reply::Edited(call), by)) => {
            ("good", format!("edited to {} and approved by {by}", output::json(call)))
        }
        Some((Reply::Rejected(why), by)) => ("bad", format!("rejected by {by}: {why}")),
        Some((Reply::Value(value), by)) => {
            ("good", format!("answered {} by {by}", output::json(value)))
        }
        Some(_) => ("bad", "expired".into()),
        None if question.open => ("warn", "waiting for an answer".into()),
        None => ("warn", "closed with no answer".into()),
    };
    let answered = question.answer.as_ref().map(|answer| format!("at {}", time(answer.at)));
    let redeemed = question.redeemed_by.as_ref().map(|task| format!("redeemed by {task}"));
    let facts = answered
        .into_iter()
        .chain(redeemed)
        .chain(question.reopened.clone())
        .chain([format!("digest {}", &question.digest[..12])]);
    json!({
        "step": question.step,
        "task": text(&question.task),
        "key": text(&question.key),
        "payload": output::json(&question.payload),
        "tone": tone,
        "verdict": text(verdict),
        "facts": text(list(facts)),
    })
}
