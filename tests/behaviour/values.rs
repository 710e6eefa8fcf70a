//! A value is equal after a reload, or is refused at the write.

use crate::kit::*;
use crate::support::values::{check_values, store};

#[tokio::test]
async fn awkward_values_reload_equal_or_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    check_values(&Threads::in_memory()).await;
    check_values(&Threads::new(state_store::Sqlite::open(dir.path().join("db")).unwrap())).await;
}

#[tokio::test]
async fn a_value_over_the_size_limit_is_refused() {
    refused!(store(&Threads::in_memory(), "x".repeat(32 << 20)).await, Unstorable; "`value`", "over 32 MiB");
    refused!(store(&Threads::in_memory(), vec![0_u8; 17 << 20]).await, Unstorable; "`Attachment`");
}

#[test]
fn a_size_is_that_of_the_json() {
    // With its two pairs of brackets, its quotes and its commas, it has exactly 32 MiB.
    let zeros = vec![0_u8; 1_000];
    let text = "x".repeat((32 << 20) - 2 * zeros.len() - 6);
    assert!(state_core::json::encode(&(text, zeros)).is_ok());
}

#[tokio::test]
async fn an_unstorable_write_is_refused_beside_a_slow_sibling_too() {
    #[derive(State, Clone, Default)]
    struct Ratio {
        #[reducer(append)]
        ratios: Vec<f64>,
    }
    let graph = Graph::<Ratio>::builder()
        .node("bad", async |_, _| Ok(ratio::Ratios(f64::NAN)))
        .node("slow", async |_, _| Ok((sleep(5).await, ratio::Ratios(1.0))));
    let graph = graph.paths("START bad END, START slow END").build().unwrap();
    let thread = graph.thread(&Threads::in_memory(), "t");
    refused!(thread.run(()).await, Unstorable; "`bad`", "`ratios`", "NaN");
    assert_eq!(thread.view(None).await.unwrap().next[0].node, "bad");
    assert!(graph.invoke(()).stream().finish().await.unwrap().ratios[0].is_nan());
}

#[tokio::test]
async fn serde_with_is_forwarded_and_rename_does_not_move_the_field() {
    mod as_text {
        pub fn serialize<S: serde::Serializer>(n: &u128, to: S) -> Result<S::Ok, S::Error> {
            to.collect_str(n)
        }
        pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u128, D::Error> {
            <String as serde::Deserialize>::deserialize(from)?
                .parse()
                .map_err(serde::de::Error::custom)
        }
    }
    #[derive(State, Clone, Default, Serialize, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    struct Wide {
        #[serde(with = "as_text", rename = "kind", default)]
        r#type: u128,
    }
    let (thread, _) = on_thread::<Wide>(single(async |_, _| Ok(wide::Type(u128::MAX))));
    done(thread.run(()).await);
    assert_eq!(
        (thread.state().await.unwrap().r#type, &thread.view(None).await.unwrap().state["type"]),
        (u128::MAX, &json!(u128::MAX.to_string()))
    );
}

#[test]
fn a_field_is_renamed_for_clients_as_serde_renames_it() {
    macro_rules! compare {
        ($($rule:literal)*) => {$({
            #[derive(State, Clone, Default, Serialize)]
            #[serde(rename_all = $rule)]
            struct Card {
                line_2_text: u8,
                #[serde(rename = "kind")]
                r#type: u8,
            }
            let by_serde = json!(Card::default());
            assert!(Card::MANIFEST.fields.iter().all(|field| by_serde.get(field.json_name).is_some()), $rule);
            let update: Update<Card> = serde_json::from_value(by_serde).unwrap();
            assert_eq!(BTreeSet::from_iter(update.fields()), ["line_2_text", "type"].into());
        })*};
    }
    use std::collections::BTreeSet;
    compare!("lowercase" "UPPERCASE" "PascalCase" "camelCase" "snake_case" "SCREAMING_SNAKE_CASE");
    compare!("kebab-case" "SCREAMING-KEBAB-CASE");
}

#[tokio::test]
async fn a_field_with_serdes_default_is_added_without_a_migration() {
    #[derive(State, Clone, Default)]
    struct Before {
        text: String,
    }
    #[derive(State, Clone, Default, Serialize)]
    struct After {
        text: String,
        #[serde(default)]
        #[reducer(append)]
        tags: Vec<u8>,
    }
    let site = Threads::in_memory();
    let old = single::<Before, _, _>(async |_, _| Ok(())).build().unwrap();
    done(old.thread(&site, "t").run(before::Text("kept".into())).await);
    let new = single(async |_, _| Ok(after::Tags(1))).build().unwrap().thread(&site, "t");
    done(new.run(()).await);
    assert_eq!(json!(new.state().await.unwrap()), json!({ "text": "kept", "tags": [1] }));
}

#[test]
fn a_plain_message_has_the_json_of_format_1() {
    let stored = r#"{"id":null,"role":"tool","text":"42"}"#;
    assert_eq!(serde_json::to_string(&Message::tool("42")).unwrap(), stored);
    assert_eq!(serde_json::from_str::<Message>(stored).unwrap(), Message::tool("42"));
}

/// What `Login::default()` has in `token` is not what a load gives it.
#[derive(Clone, Serialize, Deserialize)]
struct Login {
    user: String,
    #[serde(skip)]
    token: String,
}

impl Default for Login {
    fn default() -> Self {
        Self { user: "ana".into(), token: "secret".into() }
    }
}

fn log_in(login: &mut Login, token: String) {
    login.token = token;
}

#[tokio::test]
async fn what_serde_skips_never_lasts_on_a_thread() {
    #[derive(State, Clone, Default)]
    struct Session {
        written: Login,
        #[state(per_run)]
        reset: Login,
        #[reducer(append)]
        listed: Vec<Login>,
        #[reducer(with = log_in, write = String)]
        folded: Login,
    }
    let write = async |_, cx: NodeContext| {
        let recorded = cx.once("login", async { Ok(Login::default()) }).await?;
        note(&cx, format!("once {:?}", recorded.token));
        let (written, listed) = (session::Written(Login::default()), Login::default());
        Ok((written, session::Listed(listed), session::Folded("secret".into())))
    };
    let read = async |state: Snapshot<Session>, cx: NodeContext| {
        let logins = [&state.written, &state.reset, &state.folded].into_iter().chain(&state.listed);
        note(&cx, format!("read {:?}", String::from_iter(logins.map(|login| &*login.token))));
        Ok(())
    };
    let graph = Graph::builder()
        .node("write", write)
        .worker("sent", async |sent: Login, cx| {
            note(&cx, format!("sent {:?}", sent.token));
            Ok(())
        })
        .node("read", read)
        .map("write", |_: &Session| [Login::default()], "sent", "read");
    let (thread, tally) = on_thread(graph.paths("START write, read END"));
    for _ in 0..2 {
        done(thread.run(()).await);
    }
    assert_eq!(tally.all(), ["once \"\"", "sent \"\"", "read \"\""].repeat(2));
}

#[tokio::test]
async fn a_large_value_is_checked_as_a_small_one_is() {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Lossy(#[serde(deserialize_with = "halved")] u8);
    fn halved<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
        u8::deserialize(from).map(|number| number / 2)
    }
    let (threads, padding) = (Threads::in_memory, "x".repeat(20_000));
    refused!(store(&threads(), (padding.clone(), Lossy(2))).await, Unstorable; "a different value");
    refused!(store(&threads(), (padding.clone(), f32::NAN)).await, Unstorable; "NaN");
    let set = std::collections::HashSet::<u8>::from_iter(0..9);
    store(&threads(), (padding.clone(), 0.1_f32, set)).await.unwrap();

    #[derive(State, Clone, Default)]
    struct Given {
        pair: (String, Login),
    }
    let given = json!({ "pair": [padding, { "user": "ana", "role": "admin" }] });
    let refusal = serde_json::from_value::<Update<Given>>(given).unwrap_err().to_string();
    assert!(refusal.contains("no place for `[1].role`"), "{refusal}");
}
