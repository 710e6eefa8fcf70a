//! The hosted graphs, for developers.

use axum::Json;
use axum::extract::Path;
use serde_json::{Value, json};
use state_core::{Finding, START};

use super::page;
use super::wording::{list as listed, text};
use crate::api_error::Result;
use crate::app::Caller;
use crate::hosted::Hosted;
use crate::request::Options;

/// The field that a chat box writes to, as clients name it.
pub fn conversation(graph: &Hosted) -> Option<&str> {
    Some(graph.outline.field(graph.outline.conversation()?)?.json_name())
}

pub async fn list(caller: Caller) -> Json<Value> {
    let summary = |graph: &Hosted| {
        json!({
            "id": graph.name,
            "name": text(&graph.name),
            "purpose": graph.purpose.as_ref().map(text),
            "state": text(&graph.outline.state),
            "nodes": Vec::from_iter(graph.outline.nodes.iter().map(|node| text(&node.name))),
        })
    };
    Json(caller.app.graphs.values().map(summary).collect())
}

pub async fn one(caller: Caller, Path(name): Path<String>) -> Result<Json<Value>> {
    let graph = caller.app.graph(&name)?;
    let audit = graph.outline.description.audit();
    let manifest = audit.fields.iter().map(|field| {
        let writers = field.input.then_some("the input").into_iter();
        let writers =
            writers.chain(field.writers.iter().chain(&field.writing_tools).map(String::as_str));
        json!({
            "name": text(&field.name),
            "merge": field.merge,
            "owner": field.owner.as_ref().map(text),
            "writers": text(listed(writers)),
            "readers": text(listed(field.readers.iter().chain(&field.reading_tools))),
            "labels": field.labels,
        })
    });
    let findings = |kind, findings: &[Finding]| {
        let said = |finding: &Finding| match &finding.waived {
            Some(reason) => format!("{} (waived: {reason})", finding.message),
            None => finding.message.clone(),
        };
        Vec::from_iter(
            findings.iter().map(|finding| json!([kind, finding.rule, text(said(finding))])),
        )
    };
    let clearances = audit.clearances.iter().map(|mark| {
        let by = mark.tool.as_ref().unwrap_or(&mark.node);
        json!([
            "clearance",
            mark.label,
            text(format_args!("`{by}` takes the label away: {}", mark.reason))
        ])
    });
    let findings = [
        findings("error", &audit.errors),
        findings("warning", &audit.warnings),
        findings("waived", &audit.waived),
        clearances.collect(),
    ];
    Ok(Json(json!({
        "name": text(&graph.name),
        "purpose": graph.purpose.as_ref().map(text),
        "graph": page::graph(&graph.outline, &graph.filter),
        "manifest": Vec::from_iter(manifest),
        "findings": findings.concat(),
        "conversation": conversation(graph),
        "input": graph.input_schema(),
    })))
}

/// What an edit as the node `as` may write.
pub async fn writes(
    caller: Caller,
    Path(name): Path<String>,
    options: Options,
) -> Result<Json<Value>> {
    let (graph, writer) = (caller.app.graph(&name)?, options.get::<String>("as")?);
    let names = graph
        .outline
        .fields
        .iter()
        .map(|field| (field.json_name().to_owned(), json!(text(&field.name))));
    Ok(Json(json!({
        "schema": graph.writes_schema(writer.as_deref().unwrap_or(START)),
        "fields": Value::from_iter(names),
        "nodes": Vec::from_iter(graph.outline.nodes.iter().map(|node| &node.name)),
    })))
}
