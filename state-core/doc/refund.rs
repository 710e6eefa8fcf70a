use state_core::prelude::*;

#[derive(State, Clone, Debug, Default)]
pub struct Refund {
    pub cents: u64,
    #[reducer(append)]
    pub log: Vec<String>,
}

pub async fn draft(seen: Reads<refund::Cents>, cx: NodeContext) -> NodeResult<refund::Log> {
    cx.emit("drafting").await?;
    cx.charge("tokens", 12).await?;
    Ok(refund::Log(format!("drafted {}", seen.cents())))
}

pub async fn pay(refund: Snapshot<Refund>, cx: NodeContext) -> NodeResult<refund::Log> {
    if refund.cents < 100 {
        return Ok(refund::Log("paid at once".into()));
    }
    Ok(refund::Log(match cx.approve("pay", refund.cents).await? {
        Ok(ticket) => cx.redeem(ticket, async |cents, _| Ok(format!("paid {cents}"))).await?,
        Err(_) => "rejected".into(),
    }))
}

pub fn refunds() -> Graph<Refund> {
    let graph = Graph::builder().node_reading("draft", draft).node("pay", pay);
    graph.edge(START, "draft").edge("draft", "pay").edge("pay", END).build().unwrap()
}
