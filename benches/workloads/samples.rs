//! Taking times, and reading the peak of memory.

use std::time::{Duration, Instant};

use anyhow::Result;
use cpu_time::ProcessTime;
use serde_json::{Value, json};

/// Wall and CPU times. It wants at least a second of them, and five, or `SAMPLES`.
pub struct Samples {
    times: Vec<[Duration; 2]>,
    since: Instant,
    least: usize,
}

impl Samples {
    pub fn new() -> Result<Self> {
        let least = std::env::var("SAMPLES").map_or(Ok(5), |count| count.parse())?;
        Ok(Self { times: Vec::new(), since: Instant::now(), least })
    }

    pub fn wants_more(&self) -> bool {
        self.times.len() < self.least || self.since.elapsed() < Duration::from_secs(1)
    }

    pub async fn take<T>(&mut self, run: impl Future<Output = T>) -> T {
        let (cpu, wall) = (ProcessTime::now(), Instant::now());
        let output = run.await;
        self.times.push([wall.elapsed(), cpu.elapsed()]);
        output
    }

    pub fn figures(&self) -> Value {
        let [wall, cpu] = [0, 1].map(|clock| {
            let mut micros: Vec<f64> =
                self.times.iter().map(|time| time[clock].as_nanos() as f64 / 1e3).collect();
            micros.sort_by(f64::total_cmp);
            micros
        });
        let middle = wall.len() / 2;
        json!({ "median_us": wall[middle], "min_us": wall[0], "median_cpu_us": cpu[middle], "samples": wall.len() })
    }
}

/// A workload's size, times `SCALE` if that is set.
pub fn scaled(size: u64) -> u64 {
    size * std::env::var("SCALE").map_or(1, |scale| scale.parse().expect("SCALE is a whole number"))
}

/// On Linux.
pub fn peak_rss_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
