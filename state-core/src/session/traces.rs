//! Carries a run's trace across pauses and processes, as a W3C `traceparent`.

use std::sync::OnceLock;

use tracing::Span;

use crate::open_step::RunOptions;

struct Hooks {
    read: fn(&Span) -> Option<String>,
    link: fn(&Span, &str),
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// Has each run on a thread stay in the trace that started it, whichever process goes on with it.
///
/// `read` yields a span's W3C `traceparent`, and `link` makes one the parent of a new span. They are
/// yours so that any version of OpenTelemetry will do. Only a process's first
/// call counts.
///
/// With `tracing-opentelemetry`:
///
/// ```text
/// state_core::propagate_traces(
///     |span| {
///         let mut headers = HashMap::new();
///         TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
///         headers.remove("traceparent")
///     },
///     |span, parent| {
///         let headers = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
///         let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
///     },
/// );
/// ```
///
/// ```
/// // With no OpenTelemetry, every run can still be put in one trace.
/// let traceparent = |_: &_| Some(format!("00-{:032x}-{:016x}-01", 7, 1));
/// state_core::propagate_traces(traceparent, |_span, parent| println!("under {parent}"));
/// ```
pub fn propagate_traces(read: fn(&Span) -> Option<String>, link: fn(&Span, &str)) {
    let _ = HOOKS.set(Hooks { read, link });
}

pub(crate) fn traceparent_of(span: &Span) -> Option<String> {
    (HOOKS.get()?.read)(span).filter(|text| trace_id_in(text).is_some())
}

pub(crate) fn set_parent(span: &Span, run_options: &RunOptions) {
    if let Some((hooks, parent)) = HOOKS.get().zip(run_options.traceparent.as_ref()) {
        (hooks.link)(span, parent);
    }
}

/// `None` unless the text reads `VERSION-TRACE-SPAN-FLAGS`. W3C has any other ignored.
pub(crate) fn trace_id_in(traceparent: &str) -> Option<&str> {
    let parts = Vec::from_iter(traceparent.splitn(5, '-'));
    let is_hex = |(part, digits): (&&str, usize)| {
        part.len() == digits && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_valid = parts.len() >= 4 && parts.iter().zip([2, 32, 16, 2]).all(is_hex);
    (is_valid && traceparent.len() <= 512).then(|| parts[1])
}

/// Gives a new run a span to stay under, which is itself under the caller's.
pub(crate) fn begin_trace(run_options: &mut RunOptions) {
    if run_options.traceparent.is_none() && HOOKS.get().is_some() {
        run_options.traceparent = traceparent_of(&tracing::info_span!("request"));
    }
    let trace_id = run_options.traceparent.as_deref().and_then(trace_id_in).map(String::from);
    run_options.trace = run_options.trace.take().or(trace_id);
}
