//! `sentinel-core`, with a flow rule and a breaker that let every call through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use sentinel_core::config::ConfigEntity;
use sentinel_core::{EntryBuilder, circuitbreaker, flow};

pub(super) fn set_up(resource: &str) -> Result<()> {
    static IS_SET_UP: AtomicBool = AtomicBool::new(false);
    if IS_SET_UP.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    sentinel_core::init_with_config(ConfigEntity::new())?;
    flow::load_rules(vec![Arc::new(flow::Rule { resource: resource.into(), threshold: 1e12, ..Default::default() })]);
    circuitbreaker::load_rules(vec![Arc::new(circuitbreaker::Rule {
        resource: resource.into(),
        strategy: circuitbreaker::BreakerStrategy::ErrorRatio,
        retry_timeout_ms: 10_000,
        min_request_amount: 20,
        stat_interval_ms: 10_000,
        stat_sliding_window_bucket_count: 10,
        threshold: 0.5,
        ..Default::default()
    })]);
    Ok(())
}

pub(super) fn call(resource: &str) -> bool {
    EntryBuilder::new(resource.into()).build().map(|entry| entry.exit()).is_ok()
}
