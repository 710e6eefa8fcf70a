//! The format of a case.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::state::{Values, Vars};

/// A graph, and what a caller does with it.
#[derive(Deserialize)]
pub struct Case {
    /// Unique in the corpus.
    pub name: String,
    /// Whether the actions share a thread.
    pub checkpointer: bool,
    /// What the caller does.
    pub actions: Vec<Action>,
    pub(crate) graph: GraphSpec,
}

/// One call.
#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names are those of the corpus")]
pub enum Action {
    Invoke {
        input: Values,
        #[serde(default = "default_limit")]
        limit: u32,
    },
    Resume {
        #[serde(default)]
        answers: BTreeMap<String, i64>,
        #[serde(default = "default_limit")]
        limit: u32,
    },
    Update {
        as_node: String,
        values: Values,
        checkpoint: Option<usize>,
    },
    Fork {
        checkpoint: usize,
        #[serde(default = "default_limit")]
        limit: u32,
    },
}

fn default_limit() -> u32 {
    25
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct GraphSpec {
    pub nodes: Vec<NodeSpec>,
    pub edges: Vec<(String, String)>,
    pub joins: Vec<Join>,
    pub routers: Vec<Choice>,
    pub interrupt_before: Vec<String>,
    pub interrupt_after: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Join {
    pub from: Vec<String>,
    pub to: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    pub name: String,
    pub ops: Vec<Op>,
    pub goto: Option<Choice>,
    pub worker: bool,
    pub defer: bool,
    pub attempts: Option<u32>,
}

/// A router, or with no `from` a `goto`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Choice {
    pub from: String,
    pub targets: Vec<String>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Rule {
    #[serde(rename = "if")]
    pub condition: Option<Condition>,
    pub to: Vec<String>,
    pub send: Vec<Sends>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Sends {
    pub node: String,
    pub first: Expr,
    pub count: Expr,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Condition {
    Lt(String, i64),
    Even(String),
    Route(String),
}

/// A variable plus a constant.
#[derive(Clone, Deserialize)]
pub(crate) struct Expr(String, i64);

#[derive(Clone, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub(crate) enum Op {
    Write {
        field: String,
        value: Expr,
    },
    Route {
        text: String,
    },
    Log {
        text: String,
    },
    Put {
        key: String,
        value: Expr,
    },
    Message {
        id: String,
        text: String,
    },
    Remove {
        id: String,
    },
    Fail {
        times: u32,
    },
    Interrupt {
        payload: String,
    },
    Call {
        graph: GraphSpec,
        #[serde(default)]
        pass: Vec<String>,
        #[serde(default)]
        take: Vec<String>,
    },
}

impl Expr {
    pub fn value(&self, vars: &Vars) -> i64 {
        vars.number(&self.0) + self.1
    }
}

impl Condition {
    pub fn holds(&self, vars: &Vars) -> bool {
        match self {
            Self::Lt(name, bound) => vars.number(name) < *bound,
            Self::Even(name) => vars.number(name) % 2 == 0,
            Self::Route(route) => vars.route == *route,
        }
    }
}
