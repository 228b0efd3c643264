//! What a replica measures of PostgreSQL itself.

use std::time::Duration;

use opentelemetry::global;
use tokio::time::sleep;

use super::inspect::{IS_FALSE_STANDBY, RECEIVERS};
use super::pool::Pool;

const PERIOD: Duration = Duration::from_secs(5);

pub async fn measure(pool: &Pool) {
    let meter = global::meter("semel");
    let durable = (meter.u64_gauge("semel.postgres.durable"))
        .with_description("0 if fsync is off, or if a commit can be confirmed that no standby has")
        .build();
    let unpurged = (meter.u64_gauge("semel.postgres.unpurged_leases"))
        .with_description("Leases that have ended, and whose rows are not yet removed")
        .build();
    let query = format!(
        "with receivers as ({RECEIVERS})
         select current_setting('fsync')::boolean
                and (current_setting('synchronous_standby_names') <> ''
                     or not exists (select from receivers where is_standby))
                and not exists (select from receivers where {IS_FALSE_STANDBY}),
                (select count(*) from semel.ended_leases)"
    );
    loop {
        if let Ok(rows) = pool.query(&query, &[]).await {
            durable.record(rows[0].get::<_, bool>(0).into(), &[]);
            unpurged.record(rows[0].get::<_, i64>(1).cast_unsigned(), &[]);
        }
        sleep(PERIOD).await;
    }
}
