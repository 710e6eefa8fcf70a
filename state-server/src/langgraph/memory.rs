//! The store of LangGraph's clients, which is the library's memory.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use state_core::{Error, Item, Memory};

use crate::access::identity::{Action, Attempt};
use crate::api_error::{ApiError, Result};
use crate::app::Caller;
use crate::ids;
use crate::json_list::{Items, JsonList};
use crate::request::{Body, NothingElse, Object, Options, Page};
use crate::routes::table::{Route, Table};

/// How many items a search decodes at once. Each can take many times the memory of its text.
const AT_ONCE: usize = 2;

pub fn add(table: &mut Table) {
    let items = |method, summary| Route::new(method, "/store/items", summary);
    table.add(items(Method::PUT, "Stores an item, in place of any with its key"), put);
    table.add(items(Method::DELETE, "Deletes an item"), delete);
    table.add(
        items(Method::GET, "Reads an item").query(&[("namespace", "string"), ("key", "string")]),
        get,
    );
    table.add(Route::new(Method::POST, "/store/items/search", "Lists items"), search);
    table.add(Route::new(Method::POST, "/store/namespaces", "Lists namespaces"), namespaces);
}

impl Caller {
    fn memory(&self, namespace: &[String]) -> Result<Memory<Value>> {
        // A GET spells a namespace with dots.
        if let Some(label) = namespace.iter().find(|label| label.is_empty() || label.contains('.'))
        {
            return Err(ApiError::invalid(format!(
                "a label of a namespace must not be empty or have a dot, as {label:?} does"
            )));
        }
        Ok(self.any_memory(namespace))
    }

    fn any_memory(&self, namespace: &[String]) -> Memory<Value> {
        let memory = self.app.threads.memory(namespace);
        self.identity.tenant.iter().fold(memory, |memory, tenant| memory.of_tenant(tenant))
    }

    fn on_memory(&self, action: Action, namespace: &[String]) -> Attempt {
        Attempt { namespace: namespace.into(), ..Attempt::new(&self.identity, action) }
    }

    async fn open_memory(&self, action: Action, namespace: &[String]) -> Result<Memory<Value>> {
        self.permit(self.on_memory(action, namespace)).await?;
        self.memory(namespace)
    }

    async fn readable_namespaces(&self, prefix: &[String]) -> Result<Vec<Vec<String>>> {
        let mut readable = Vec::new();
        for namespace in self.memory(prefix)?.namespaces().await? {
            if self.may(self.on_memory(Action::ReadMemory, &namespace)).await {
                readable.push(namespace);
            }
        }
        Ok(readable)
    }
}

#[derive(Serialize, JsonSchema)]
struct ShownItem {
    namespace: Vec<String>,
    key: String,
    value: Value,
    created_at: String,
    updated_at: String,
}

impl ShownItem {
    fn of(
        namespace: &[String],
        Item { key, value, created_at, updated_at, .. }: Item<Value>,
    ) -> Self {
        Self {
            namespace: namespace.into(),
            key,
            value,
            created_at: ids::time(created_at),
            updated_at: ids::time(updated_at),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct NewItem {
    namespace: Vec<String>,
    key: String,
    value: Value,
    /// In minutes.
    ttl: Option<f64>,
    #[serde(flatten)]
    _rest: NothingElse,
}

async fn put(caller: Caller, Body(item): Body<NewItem>) -> Result<StatusCode> {
    let mut memory = caller.open_memory(Action::WriteMemory, &item.namespace).await?;
    if let Some(minutes) = item.ttl {
        let span = Duration::try_from_secs_f64(minutes * 60.0)
            .map_err(|_| ApiError::invalid("`ttl` must be a number of minutes"))?;
        memory = memory.time_to_live(span);
    }
    memory.update(&item.key, |_| item.value.clone()).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
struct WhichItem {
    namespace: Vec<String>,
    key: String,
    #[serde(flatten)]
    _rest: NothingElse,
}

async fn delete(caller: Caller, Body(which): Body<WhichItem>) -> Result<StatusCode> {
    let memory = caller.open_memory(Action::WriteMemory, &which.namespace).await?;
    while let Some(item) = memory.get(&which.key).await? {
        match memory.remove(&item).await {
            Err(Error::ItemChanged { .. }) => {}
            removed => return Ok(removed.map(|()| StatusCode::NO_CONTENT)?),
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn get(caller: Caller, options: Options) -> Result<Json<Option<ShownItem>>> {
    let path = options.get::<String>("namespace")?.unwrap_or_default();
    let namespace = Vec::from_iter(path.split('.').filter(|_| !path.is_empty()).map(String::from));
    let key = options
        .get::<String>("key")?
        .ok_or_else(|| ApiError::invalid("the query needs a `key`"))?;
    let item = caller.open_memory(Action::ReadMemory, &namespace).await?.get(&key).await?;
    Ok(Json(item.map(|item| ShownItem::of(&namespace, item))))
}

#[derive(Deserialize, JsonSchema)]
struct ItemSearch {
    namespace_prefix: Option<Vec<String>>,
    /// Keys that a value must have. `$eq`, `$ne`, `$gt`, `$gte`, `$lt` and `$lte` compare.
    filter: Option<Object>,
    offset: Option<u32>,
    limit: Option<u32>,
    #[serde(flatten)]
    _rest: NothingElse,
}

/// It goes through the whole filter whatever the value, so that an unknown operator is always met.
fn passes(value: &Value, filter: &Value) -> Result<bool> {
    let Some(conditions) = filter.as_object() else {
        return Ok(compare(value, filter) == Some(Ordering::Equal));
    };
    conditions.iter().try_fold(true, |so_far, (key, operand)| {
        let order = compare(value, operand);
        Ok(so_far
            & match key.as_str() {
                "$eq" => order.is_some_and(Ordering::is_eq),
                "$ne" => !order.is_some_and(Ordering::is_eq),
                "$gt" => order.is_some_and(Ordering::is_gt),
                "$gte" => order.is_some_and(Ordering::is_ge),
                "$lt" => order.is_some_and(Ordering::is_lt),
                "$lte" => order.is_some_and(Ordering::is_le),
                _ if key.starts_with('$') => {
                    return Err(ApiError::unsupported(format_args!("the operator `{key}`")));
                }
                _ => passes(&value[key], operand)?,
            })
    })
}

fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => match one.as_i128().zip(other.as_i128()) {
            Some((one, other)) => Some(one.cmp(&other)),
            None => one.as_f64()?.partial_cmp(&other.as_f64()?),
        },
        (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
        _ => (one == other).then_some(Ordering::Equal),
    }
}

async fn search(caller: Caller, Body(search): Body<ItemSearch>) -> Result<Items<ShownItem>> {
    let (page, filter) =
        (Page::new(search.offset, search.limit)?, Value::from(search.filter.unwrap_or_default()));
    passes(&Value::Null, &filter)?;
    let (mut items, mut passed) = (JsonList::default(), 0);
    let within = caller.memory(&search.namespace_prefix.unwrap_or_default())?;
    let mut last: Option<Vec<String>> = None;
    while passed < page.end()
        && let Some(namespace) = within.namespaces_after(last.as_deref(), 1).await?.pop()
    {
        last = Some(namespace.clone());
        if !caller.may(caller.on_memory(Action::ReadMemory, &namespace)).await {
            continue;
        }
        let (filter, mut after) = (filter.clone(), None::<String>);
        let memory = caller
            .any_memory(&namespace)
            .matching(move |value| passes(value, &filter).unwrap_or(false));
        while passed < page.end() {
            let found = memory.list(after.as_deref(), AT_ONCE.min(page.end() - passed)).await?;
            let Some(last) = found.last() else { break };
            after = Some(last.key.clone());
            for item in found {
                passed += 1;
                if passed > page.offset {
                    items.push(&ShownItem::of(&namespace, item))?;
                }
            }
        }
    }
    Ok(Items { items })
}

#[derive(Deserialize, JsonSchema)]
struct NamespaceSearch {
    /// Here and in `suffix`, `*` stands for any one label.
    prefix: Option<Vec<String>>,
    suffix: Option<Vec<String>>,
    max_depth: Option<u32>,
    offset: Option<u32>,
    limit: Option<u32>,
    #[serde(flatten)]
    _rest: NothingElse,
}

#[derive(Serialize, JsonSchema)]
struct Namespaces {
    namespaces: Vec<Vec<String>>,
}

async fn namespaces(
    caller: Caller,
    Body(search): Body<NamespaceSearch>,
) -> Result<Json<Namespaces>> {
    let page = Page::new(search.offset, search.limit.or(Some(100)))?;
    let (prefix, suffix) = (search.prefix.unwrap_or_default(), search.suffix.unwrap_or_default());
    let is_alike = |(wanted, label): (&String, &String)| wanted == "*" || wanted == label;
    let mut found = caller
        .readable_namespaces(prefix.split(|label| label == "*").next().unwrap_or_default())
        .await?;
    found.retain(|labels| {
        labels.len() >= prefix.len().max(suffix.len())
            && prefix.iter().zip(labels).all(is_alike)
            && suffix.iter().rev().zip(labels.iter().rev()).all(is_alike)
    });
    found
        .iter_mut()
        .for_each(|labels| labels.truncate(search.max_depth.unwrap_or(u32::MAX) as usize));
    Ok(Json(Namespaces { namespaces: page.of(BTreeSet::from_iter(found)) }))
}
