//! Judges the facts about PostgreSQL's servers.

use super::{Finding, WARN_AT, size};
use crate::store::{HostReport, LedgerStatus, ServerStatus};

pub fn findings(hosts: &[HostReport], quota: Option<u64>, full_at: f64) -> Vec<Finding> {
    let servers = || hosts.iter().flat_map(|report| &report.status);
    let mut findings: Vec<_> = hosts.iter().map(host).collect();
    let primaries: Vec<_> = servers().filter(|server| !server.is_standby).collect();
    match primaries[..] {
        [] => findings.push(
            Finding::ok("primary", "none")
                .fails("Name the primary in the URL, or promote a standby"),
        ),
        [primary] => {
            findings.extend([version(primary), durability(servers()), standbys(primary)]);
            findings.extend([autovacuum(primary), schema(&primary.ledger)]);
            findings.push(fullness(&primary.ledger, quota, full_at));
        }
        _ => findings.push(
            Finding::ok("primary", format!("{} hosts take writes", primaries.len())).fails(
                "Unless they lead to one server, stop all but one: a key can run once on each",
            ),
        ),
    }
    findings
}

fn host(HostReport { host, status }: &HostReport) -> Finding {
    let finding = |state: &str| Finding::ok("host", format!("{host}: {state}"));
    match status {
        Ok(server) if server.is_standby => finding("a standby"),
        Ok(server) if server.is_read_only => finding("the primary, and read-only")
            .fails("Turn default_transaction_read_only off. Providers set it when a disk is full"),
        Ok(_) => finding("the primary"),
        Err(cause) => finding(cause).fails("Check the URL, and that this server is running"),
    }
}

fn version(server: &ServerStatus) -> Finding {
    let finding = Finding::ok("version", server.version.to_string());
    if server.version < 15 { finding.fails("Semel needs PostgreSQL 15 or later") } else { finding }
}

/// A standby's settings count too, since it confirms commits and may be promoted.
fn durability<'a>(servers: impl Iterator<Item = &'a ServerStatus> + Clone) -> Finding {
    let finding = |found: &str| Finding::ok("durability", found);
    if servers.clone().any(|server| !server.fsync) {
        finding("fsync = off").fails("Set fsync = on: a power cut loses acknowledged keys")
    } else if servers.clone().any(|server| !server.full_page_writes) {
        finding("full_page_writes = off").warns(
            "Unless the storage never tears a page, turn it on: a power cut can corrupt the ledger",
        )
    } else {
        finding("fsync = on, and Semel asks for synchronous_commit itself")
    }
}

fn standbys(primary: &ServerStatus) -> Finding {
    let finding = |found: String| Finding::ok("standbys", found);
    let connected = primary.standbys.len();
    let is_synchronous = |state: &&String| ["sync", "quorum"].contains(&state.as_str());
    let synchronous = primary.standbys.iter().flatten().filter(is_synchronous).count();
    let names = &primary.synchronous_standby_names;
    let is_unseen = primary.standbys.contains(&None);
    match (names.is_empty(), connected) {
        _ if !primary.false_standbys.is_empty() => {
            finding(format!("{:?} can confirm commits in place of a standby", primary.false_standbys))
                .fails("Name only standbys in synchronous_standby_names: a failover can lose keys")
        }
        (true, 0) => finding("none".into()).warns(
            "Unless the storage is replicated, add a synchronous standby: losing this server's \
             disk loses every key since the last backup",
        ),
        (true, _) => finding(format!("{connected}, all asynchronous")).fails(
            "Set synchronous_standby_names: promoting an asynchronous standby loses the latest keys",
        ),
        // Only members of pg_monitor see each standby's state.
        _ if is_unseen => {
            let finding = finding(format!("{connected} connected; commits wait for {names}"));
            if !names.contains('*') {
                return finding;
            }
            finding.warns(
                "Name each standby in synchronous_standby_names: with *, a logical subscriber or \
                 pg_receivewal can confirm a commit that no standby has",
            )
        }
        _ if synchronous == 0 => finding(format!("commits wait for {names}, which is away"))
            .fails("Bring a synchronous standby back: until then, calls get STORE_UNAVAILABLE"),
        _ => finding(format!("{synchronous} of {connected} synchronous")),
    }
}

fn autovacuum(primary: &ServerStatus) -> Finding {
    if primary.autovacuum {
        return Finding::ok("autovacuum", "on");
    }
    Finding::ok("autovacuum", "off")
        .warns("Turn autovacuum and track_counts on, or expired records free no space")
}

fn schema(ledger: &LedgerStatus) -> Finding {
    let finding = |found: &str| Finding::ok("schema", found);
    match ledger {
        LedgerStatus::Absent { may_create: true } => {
            finding("no ledger yet").warns("`semel serve` makes it. Or check --postgres-schema")
        }
        LedgerStatus::Absent { may_create: false } => {
            finding("no ledger, and no right to make one")
                .fails("Create the schema, with this user as its owner")
        }
        LedgerStatus::Newer { format } => finding(&format!("format {format}, from a newer Semel"))
            .fails("Run the release that migrated it"),
        LedgerStatus::Present { has_unlogged_tables: true, .. } => finding("unlogged tables")
            .fails("Run ALTER TABLE ... SET LOGGED on them: a crash empties an unlogged table"),
        LedgerStatus::Present { format, .. } => finding(&format!("format {format}")),
    }
}

fn fullness(ledger: &LedgerStatus, quota: Option<u64>, full_at: f64) -> Finding {
    let (used, files) = match ledger {
        LedgerStatus::Present { used_bytes, file_bytes, .. } => (*used_bytes, *file_bytes),
        _ => (0, 0),
    };
    let found = format!("{} in use, in files of {}", size(used), size(files));
    let Some(quota) = quota else {
        return Finding::ok("size", found)
            .warns("Give --postgres-quota-bytes, or only a full disk stops the ledger's growth");
    };
    let share = used as f64 / quota as f64;
    let finding = Finding::ok("size", format!("{found}: {:.0}% of the quota", share * 100.0));
    let remedy = "Add disk and raise --postgres-quota-bytes, or shorten `retention`";
    if share >= full_at {
        finding.fails(format!("New keys get LEDGER_FULL. {remedy}"))
    } else if share >= full_at * WARN_AT {
        finding.warns(format!("New keys stop at {:.0}%. {remedy}", full_at * 100.0))
    } else {
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Level, *};

    fn ledger(used_bytes: u64, has_unlogged_tables: bool) -> LedgerStatus {
        LedgerStatus::Present { format: 1, used_bytes, file_bytes: 2000, has_unlogged_tables }
    }

    fn healthy(is_standby: bool) -> ServerStatus {
        ServerStatus {
            version: 15,
            is_standby,
            is_read_only: is_standby,
            fsync: true,
            full_page_writes: true,
            autovacuum: true,
            synchronous_standby_names: "*".into(),
            standbys: vec![Some("sync".into())],
            false_standbys: Vec::new(),
            ledger: ledger(100, false),
        }
    }

    /// What is wrong once the primary and its standby have been changed.
    fn troubles(
        change: impl FnOnce(&mut ServerStatus, &mut ServerStatus),
    ) -> Vec<(&'static str, Level)> {
        let (mut primary, mut standby) = (healthy(false), healthy(true));
        change(&mut primary, &mut standby);
        let hosts = [primary, standby].map(|it| HostReport { host: "db".into(), status: Ok(it) });
        let found = findings(&hosts, Some(1000), 0.9).into_iter().map(|f| (f.subject, f.level));
        found.filter(|(_, level)| *level != Level::Ok).collect()
    }

    #[test]
    fn each_trouble_is_found_alone() {
        use Level::{Fail, Warn};
        assert_eq!(troubles(|_, _| {}), []);
        assert_eq!(troubles(|p, _| p.standbys = vec![None]), [("standbys", Warn)]);
        assert_eq!(troubles(|p, _| p.false_standbys.push("audit".into())), [("standbys", Fail)]);
        assert_eq!(troubles(|p, _| p.is_standby = true), [("primary", Fail)]);
        assert_eq!(troubles(|_, s| *s = healthy(false)), [("primary", Fail)]);
        assert_eq!(troubles(|p, _| p.is_read_only = true), [("host", Fail)]);
        assert_eq!(troubles(|p, _| p.version = 14), [("version", Fail)]);
        assert_eq!(troubles(|_, s| s.fsync = false), [("durability", Fail)]);
        assert_eq!(troubles(|p, _| p.full_page_writes = false), [("durability", Warn)]);
        assert_eq!(troubles(|p, _| p.synchronous_standby_names.clear()), [("standbys", Fail)]);
        assert_eq!(troubles(|p, _| p.standbys.clear()), [("standbys", Fail)]);
        assert_eq!(troubles(|p, _| p.autovacuum = false), [("autovacuum", Warn)]);
        assert_eq!(troubles(|p, _| p.ledger = ledger(100, true)), [("schema", Fail)]);
        let newer = LedgerStatus::Newer { format: 9 };
        assert_eq!(troubles(|p, _| p.ledger = newer), [("schema", Fail)]);
        assert_eq!(troubles(|p, _| p.ledger = ledger(750, false)), [("size", Warn)]);
        assert_eq!(troubles(|p, _| p.ledger = ledger(900, false)), [("size", Fail)]);
    }
}
