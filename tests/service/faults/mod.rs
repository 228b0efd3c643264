//! Crashes, partitions, wrong clocks, overload and a full store.
