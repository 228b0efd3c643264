//! Judges the facts about an etcd cluster.

use super::{Finding, WARN_AT, size};
use crate::store::{EndpointReport, Etcd, Inspection, MemberStatus};

/// The largest quota that etcd's documentation advises.
const LARGEST_QUOTA: u64 = 8 << 30;

pub fn findings(etcd: &Inspection, given_quota: Option<u64>, full_at: f64) -> Vec<Finding> {
    let statuses: Vec<_> =
        etcd.endpoints.iter().flat_map(|report| &report.status).flatten().collect();
    let mut findings: Vec<_> = etcd.endpoints.iter().map(endpoint).collect();
    findings.extend(version(&statuses));
    findings.push(members(etcd, &statuses));
    findings.push(quota(etcd, given_quota));
    findings.extend(fullness(&statuses, etcd.quota, full_at));
    findings.extend([alarms(&etcd.alarms), compaction(etcd), txn_limit(etcd)]);
    findings
}

fn endpoint(EndpointReport { url, status }: &EndpointReport) -> Finding {
    let finding = |state: &str| Finding::ok("endpoint", format!("{url}: {state}"));
    match status {
        Ok(Some(status)) if status.leader == Some(status.member_id) => finding("the leader"),
        Ok(Some(status)) if status.leader.is_some() => finding("a follower"),
        Ok(None) => finding("hides its status from this user").warns(Etcd::STATUS_IS_HIDDEN),
        Ok(Some(_)) => finding("knows no leader").fails("Check its network to the other members"),
        Err(cause) => finding(cause).fails("Bring this member back, or take it out of --etcd"),
    }
}

fn version(statuses: &[&MemberStatus]) -> Option<Finding> {
    let numbers = |version: &str| -> Vec<u32> { version.split('.').flat_map(str::parse).collect() };
    let mut versions: Vec<_> = statuses.iter().map(|status| status.version.as_str()).collect();
    versions.sort_by_key(|version| numbers(version));
    versions.dedup();
    let finding = Finding::ok("version", versions.join(", "));
    Some(match numbers(versions.first()?)[..] {
        [3, ..4, ..] => finding.fails("Semel needs etcd 3.4 or later"),
        [3, 4 | 5, ..] => finding.warns("This works, but upgrade to a current 3.6 or later"),
        _ if versions.len() > 1 => finding.warns("Finish the upgrade"),
        _ => finding,
    })
}

fn members(etcd: &Inspection, statuses: &[&MemberStatus]) -> Finding {
    if statuses.windows(2).any(|pair| pair[0].cluster_id != pair[1].cluster_id) {
        return Finding::ok("members", "the endpoints belong to different clusters")
            .fails("Give --etcd the members of one cluster: a key can now run once in each");
    }
    let names = &etcd.voters;
    let finding = Finding::ok("members", format!("{} voting: {}", names.len(), names.join(", ")));
    match names.len() {
        0 => Finding::ok("members", "this user may not list them"),
        1 | 2 => finding.warns("Run 3 or 5, so that one can fail"),
        count if count % 2 == 0 => finding.warns("An even number survives no more than one fewer"),
        count if etcd.endpoints.len() < count => {
            finding.warns("Name every member in --etcd, so that Semel can fail over by itself")
        }
        _ => finding,
    }
}

fn quota(etcd: &Inspection, given: Option<u64>) -> Finding {
    let Some(quota) = etcd.quota else {
        return Finding::ok("quota", "none")
            .warns("Set etcd's --quota-backend-bytes, or only a full disk stops its growth");
    };
    let finding = |source: &str| Finding::ok("quota", format!("{}, {source}", size(quota)));
    let finding = match (etcd.quota_is_reported, given) {
        (true, _) => finding("as etcd reports"),
        (false, Some(_)) => finding("as --etcd-quota-bytes says"),
        (false, None) => finding("assumed to be etcd's default")
            .warns("This etcd does not report its --quota-backend-bytes: give --etcd-quota-bytes"),
    };
    if quota > LARGEST_QUOTA { finding.warns("etcd suggests at most 8 GiB") } else { finding }
}

fn fullness(statuses: &[&MemberStatus], quota: Option<u64>, full_at: f64) -> Option<Finding> {
    let in_use = statuses.iter().map(|status| status.size_in_use).max()?;
    let file = statuses.iter().map(|status| status.size).max()?;
    let found = format!("{} in use, in a file of {}", size(in_use), size(file));
    let Some(quota) = quota else { return Some(Finding::ok("size", found)) };

    let [in_use, file] = [in_use, file].map(|bytes| bytes as f64 / quota as f64);
    let finding = Finding::ok("size", format!("{found}: {:.0}% of the quota", in_use * 100.0));
    let remedy = "Compact, raise etcd's --quota-backend-bytes, or shorten `retention`";
    Some(if in_use >= full_at {
        finding.fails(format!("New keys get LEDGER_FULL. {remedy}"))
    } else if in_use >= full_at * WARN_AT {
        finding.warns(format!("New keys stop at {:.0}%. {remedy}", full_at * 100.0))
    } else if file >= full_at {
        finding.warns("etcd counts the whole file: run `etcdctl defrag` on one member at a time")
    } else {
        finding
    })
}

fn alarms(alarms: &[String]) -> Finding {
    let finding = Finding::ok("alarms", alarms.join(", "));
    match alarms {
        [] => Finding::ok("alarms", "none"),
        [only] if only == "NOSPACE" => {
            finding.fails("Run `etcdctl compact`, `etcdctl defrag`, then `etcdctl alarm disarm`")
        }
        _ => finding.fails("Replace the member that `etcdctl alarm list` names"),
    }
}

fn compaction(Inspection { revision, oldest_revision, .. }: &Inspection) -> Finding {
    if *oldest_revision > 1 {
        let kept = revision - oldest_revision;
        let found = format!("last up to revision {oldest_revision}; {kept} have been made since");
        return Finding::ok("compaction", found);
    }
    Finding::ok("compaction", format!("none in {revision} revisions")).warns(
        "Unless the cluster is new, give etcd --auto-compaction-retention=5m: without compaction \
         expired records free no space",
    )
}

fn txn_limit(etcd: &Inspection) -> Finding {
    if etcd.accepts_widest_txn {
        Finding::ok("txn limit", "at least 128 operations")
    } else {
        Finding::ok("txn limit", "under 128 operations")
            .fails("Set etcd's --max-txn-ops to its default of 128, or more")
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Level, *};

    fn healthy() -> Inspection {
        let endpoint = |member_id| EndpointReport {
            url: format!("http://etcd-{member_id}:2379"),
            status: Ok(Some(MemberStatus {
                cluster_id: 7,
                member_id,
                version: "3.10.1".into(),
                leader: Some(1),
                size: 200,
                size_in_use: 100,
            })),
        };
        Inspection {
            endpoints: [1, 2, 3].map(endpoint).into(),
            voters: [1, 2, 3].map(|id| format!("etcd-{id}")).into(),
            quota: Some(1000),
            quota_is_reported: true,
            alarms: vec![],
            revision: 900,
            oldest_revision: 800,
            accepts_widest_txn: true,
        }
    }

    fn troubles(change: impl FnOnce(&mut Inspection)) -> Vec<(&'static str, Level)> {
        let mut etcd = healthy();
        change(&mut etcd);
        let found = findings(&etcd, None, 0.9).into_iter().map(|f| (f.subject, f.level));
        found.filter(|(_, level)| *level != Level::Ok).collect()
    }

    fn third(etcd: &mut Inspection) -> &mut MemberStatus {
        etcd.endpoints[2].status.as_mut().unwrap().as_mut().unwrap()
    }

    #[test]
    fn each_trouble_is_found_alone() {
        use Level::{Fail, Warn};
        assert_eq!(troubles(|_| {}), []);
        assert_eq!(troubles(|e| e.endpoints[0].status = Err("down".into())), [("endpoint", Fail)]);
        assert_eq!(troubles(|e| e.endpoints[0].status = Ok(None)), [("endpoint", Warn)]);
        assert_eq!(troubles(|e| third(e).leader = None), [("endpoint", Fail)]);
        assert_eq!(troubles(|e| third(e).version = "3.3.27".into()), [("version", Fail)]);
        assert_eq!(troubles(|e| third(e).version = "3.5.16".into()), [("version", Warn)]);
        assert_eq!(troubles(|e| third(e).cluster_id = 8), [("members", Fail)]);
        assert_eq!(troubles(|e| e.voters.truncate(2)), [("members", Warn)]);
        assert_eq!(troubles(|e| e.endpoints.truncate(1)), [("members", Warn)]);
        assert_eq!(troubles(|e| e.quota_is_reported = false), [("quota", Warn)]);
        assert_eq!(troubles(|e| third(e).size_in_use = 750), [("size", Warn)]);
        assert_eq!(troubles(|e| third(e).size_in_use = 900), [("size", Fail)]);
        assert_eq!(troubles(|e| third(e).size = 950), [("size", Warn)]);
        assert_eq!(troubles(|e| e.alarms = vec!["NOSPACE".into()]), [("alarms", Fail)]);
        assert_eq!(troubles(|e| e.oldest_revision = 1), [("compaction", Warn)]);
        assert_eq!(troubles(|e| e.accepts_widest_txn = false), [("txn limit", Fail)]);
    }
}
