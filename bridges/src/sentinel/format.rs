//! The kinds of document that Sentinel reads, and the fields of each.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// Which Sentinel a document is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// alibaba/Sentinel.
    Java,
    /// alibaba/sentinel-golang.
    Go,
}

/// One dialect's document for one kind of rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// `AuthorityRule`.
    JavaAuthority,
    /// `FlowRule`.
    JavaFlow,
    /// `DegradeRule`.
    JavaDegrade,
    /// `SystemRule`.
    JavaSystem,
    /// `ParamFlowRule`.
    JavaParamFlow,
    /// `GatewayFlowRule`.
    JavaGateway,
    /// `flow.Rule`.
    GoFlow,
    /// `circuitbreaker.Rule`.
    GoBreaker,
    /// `system.Rule`.
    GoSystem,
    /// `isolation.Rule`.
    GoIsolation,
    /// `hotspot.Rule`.
    GoHotspot,
}

impl Format {
    /// Every format. Of two that have all of a file's fields, the earlier is the likelier.
    pub const ALL: [Self; 11] = [
        Self::JavaAuthority,
        Self::JavaFlow,
        Self::JavaDegrade,
        Self::JavaSystem,
        Self::JavaParamFlow,
        Self::JavaGateway,
        Self::GoFlow,
        Self::GoBreaker,
        Self::GoSystem,
        Self::GoIsolation,
        Self::GoHotspot,
    ];

    /// Its dialect and kind, such as `java/flow`.
    pub fn name(self) -> &'static str {
        match self {
            Self::JavaAuthority => "java/authority",
            Self::JavaFlow => "java/flow",
            Self::JavaDegrade => "java/degrade",
            Self::JavaSystem => "java/system",
            Self::JavaParamFlow => "java/param-flow",
            Self::JavaGateway => "java/gateway",
            Self::GoFlow => "go/flow",
            Self::GoBreaker => "go/circuit-breaker",
            Self::GoSystem => "go/system",
            Self::GoIsolation => "go/isolation",
            Self::GoHotspot => "go/hotspot",
        }
    }

    /// Which Sentinel reads it.
    pub fn dialect(self) -> Dialect {
        if self < Self::GoFlow { Dialect::Java } else { Dialect::Go }
    }

    /// The fields that its rules have, but for those such as `id` that steer nothing.
    pub(super) fn fields(self) -> impl Iterator<Item = &'static str> {
        let fields = match self {
            Self::JavaAuthority => "resource limitApp regex strategy",
            Self::JavaFlow => {
                "resource limitApp regex grade count strategy refResource controlBehavior warmUpPeriodSec \
                 maxQueueingTimeMs clusterMode clusterConfig"
            }
            Self::JavaDegrade => {
                "resource limitApp regex grade count timeWindow statIntervalMs minRequestAmount slowRatioThreshold"
            }
            Self::JavaSystem => "resource limitApp regex qps maxThread avgRt highestCpuUsage highestSystemLoad",
            Self::JavaParamFlow => {
                "resource limitApp regex grade count paramIdx durationInSec burstCount controlBehavior \
                 maxQueueingTimeMs paramFlowItemList clusterMode clusterConfig"
            }
            Self::JavaGateway => {
                "resource resourceMode grade count intervalSec interval intervalUnit burst controlBehavior \
                 maxQueueingTimeoutMs paramItem"
            }
            Self::GoFlow => {
                "resource regex threshold statIntervalInMs tokenCalculateStrategy controlBehavior relationStrategy \
                 refResource maxQueueingTimeMs warmUpPeriodSec warmUpColdFactor lowMemUsageThreshold \
                 highMemUsageThreshold memLowWaterMarkBytes memHighWaterMarkBytes"
            }
            Self::GoBreaker => {
                "resource regex strategy threshold maxAllowedRtMs retryTimeoutMs minRequestAmount statIntervalMs \
                 statSlidingWindowBucketCount probeNum"
            }
            Self::GoSystem => "metricType triggerCount strategy",
            Self::GoIsolation => "resource regex metricType threshold",
            Self::GoHotspot => {
                "resource regex metricType threshold controlBehavior paramIndex paramKey durationInSec burstCount \
                 maxQueueingTimeMs paramsMaxCapacity specificItems"
            }
        };
        fields.split(' ')
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let format = Self::ALL.into_iter().find(|format| format.name() == name);
        format.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.name())
    }
}

/// Whether a flow rule of Go's counts this interval in one bucket. It slides only over its shared buckets of 500 ms.
pub(super) fn go_window_is_fixed(interval_ms: u64) -> bool {
    !(interval_ms.is_multiple_of(500) && (1000..=10_000).contains(&interval_ms))
}
