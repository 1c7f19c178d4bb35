//! One arm's requests in bounded memory, in a form that can be resampled by install.
//!
//! An install's requests are alike, so resampling single requests would give intervals that are far
//! too narrow. Keeping each install apart would take memory without bound. So installs are hashed
//! into a fixed number of clusters, and whole clusters are resampled.

use std::collections::BTreeMap;

use crate::stats::PERCENTILES;

pub(super) const CLUSTERS: usize = 128;

/// Each bin of a histogram is 2% wider than the last, and percentiles are interpolated within one.
const GROWTH: f64 = 1.02;
/// Times are held to this range, in milliseconds: at most 880 bins.
const RANGE: (f64, f64) = (0.1, 3_600_000.0);

/// How a request ended.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) cluster: usize,
    /// Its time, unless it failed.
    pub(super) millis: Option<f64>,
    pub(super) fell_back: bool,
}

#[derive(Debug, Default)]
struct Cluster {
    requests: u64,
    errors: u64,
    fallbacks: u64,
    total_ms: f64,
    /// The bin that `bins` starts at.
    first_bin: usize,
    bins: Vec<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    clusters: BTreeMap<usize, Cluster>,
}

/// The statistics of a sample or of a resample. They are NaN where it has nothing to go on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Summary {
    /// The mean and then each of [`PERCENTILES`], in milliseconds, over requests that succeeded.
    pub(super) times: [f64; 1 + PERCENTILES.len()],
    pub(super) error_rate: f64,
    pub(super) fallback_rate: f64,
}

impl Tally {
    pub(super) fn add(&mut self, sample: Sample) {
        let cluster = self.clusters.entry(sample.cluster).or_default();
        cluster.requests += 1;
        cluster.fallbacks += u64::from(sample.fell_back);
        let Some(millis) = sample.millis else { return cluster.errors += 1 };
        let millis = millis.clamp(RANGE.0, RANGE.1);
        cluster.total_ms += millis;
        let bin = (millis / RANGE.0).log(GROWTH) as usize;
        if cluster.bins.is_empty() {
            cluster.first_bin = bin;
        } else if bin < cluster.first_bin {
            cluster.bins.splice(..0, std::iter::repeat_n(0, cluster.first_bin - bin));
            cluster.first_bin = bin;
        }
        let index = bin - cluster.first_bin;
        cluster.bins.resize(cluster.bins.len().max(index + 1), 0);
        cluster.bins[index] = cluster.bins[index].saturating_add(1);
    }

    pub(super) fn requests(&self) -> u64 {
        self.clusters.values().map(|cluster| cluster.requests).sum()
    }

    /// Clusters with any request. There are at least as many installs.
    pub(super) fn clusters(&self) -> usize {
        self.clusters.len()
    }

    /// The statistics with each cluster counted as often as `weights` says.
    pub(super) fn summarise(&self, weights: &[u32; CLUSTERS]) -> Summary {
        let (mut requests, mut errors, mut fallbacks, mut total_ms) = (0.0, 0.0, 0.0, 0.0);
        let mut bins = Vec::new();
        for (&number, cluster) in self.clusters.iter().filter(|&(&number, _)| weights[number] > 0) {
            let weight = f64::from(weights[number]);
            requests += weight * cluster.requests as f64;
            errors += weight * cluster.errors as f64;
            fallbacks += weight * cluster.fallbacks as f64;
            total_ms += weight * cluster.total_ms;
            bins.resize(bins.len().max(cluster.first_bin + cluster.bins.len()), 0.0);
            for (sum, &count) in bins[cluster.first_bin..].iter_mut().zip(&cluster.bins) {
                *sum += weight * f64::from(count);
            }
        }
        let successes = requests - errors;
        let mut times = [total_ms / successes; 1 + PERCENTILES.len()];
        let (mut bin, mut below) = (0, 0.0);
        for (time, percentile) in times[1..].iter_mut().zip(PERCENTILES) {
            let rank = successes * f64::from(percentile) / 100.0;
            while bins.get(bin).is_some_and(|count| below + count < rank) {
                below += bins[bin];
                bin += 1;
            }
            *time = bins.get(bin).map_or(f64::NAN, |count| {
                RANGE.0 * GROWTH.powf(bin as f64 + (rank - below) / count)
            });
        }
        Summary { times, error_rate: errors / requests, fallback_rate: fallbacks / requests }
    }
}
