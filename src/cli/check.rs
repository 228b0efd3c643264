//! `semel check`, which validates a policy, says how it understood the limits, and warns of routes
//! that become exempt.

use std::path::Path;

use super::{
    duration, output,
    reload::{self, File},
    serve,
};
use crate::policy::{Algorithm, Limit, Namespace, Policy};

pub fn run(file: &Path, previous: Option<&Path>) -> anyhow::Result<()> {
    let (policy, previous) = (read(file)?, previous.map(read).transpose()?);
    let counts = policy.namespaces().map(|namespace| {
        let counts = [namespace.limits.len(), namespace.quotas.len(), namespace.ceilings.len()];
        let [limits, quotas, ceilings] = counts.map(|count| count.to_string());
        [namespace.name.clone(), limits, quotas, ceilings]
    });
    let mut text = format!("{} is valid.\n", file.display());
    text += &output::titled_table(["NAMESPACE", "LIMITS", "QUOTAS", "CEILINGS"], counts);

    let limits: Vec<_> = (policy.namespaces())
        .flat_map(|namespace| namespace.limits.iter().map(|limit| limit_row(namespace, limit)))
        .collect();
    if !limits.is_empty() {
        text += "\n";
        text += &output::titled_table(["LIMIT", "ALLOWS", "PER", "PLANS"], limits);
    }
    output::print(text.as_bytes())?;

    match previous {
        Some(previous) => warn_of_new_exemptions(&policy, &previous),
        None => warn_of_exemptions(&policy),
    }
    Ok(())
}

fn read(file: &Path) -> anyhow::Result<Policy> {
    let text = reload::read_text(file)?;
    serve::parse_policy(&[File { name: file.display().to_string(), text }])
}

/// Leaves out what is exempt by default, or nearly every policy would get the warning.
fn warn_of_exemptions(policy: &Policy) {
    let defaults = Namespace::named("default");
    for namespace in policy.namespaces() {
        let routes = namespace.routes_exempted_since(&defaults).join(", ");
        if !routes.is_empty() {
            eprintln!(
                "warning: the namespace {} exempts {}. If a route was not exempt before, its \
                 committed keys run again when they are retried. To find out, add --previous FILE.",
                namespace.name,
                output::escaped(&routes)
            );
        }
    }
}

fn warn_of_new_exemptions(policy: &Policy, previous: &Policy) {
    for namespace in policy.namespaces() {
        let name = &namespace.name;
        let Some(old) = previous.namespace(name) else { continue };
        for route in namespace.routes_exempted_since(old) {
            eprintln!(
                "warning: in the namespace {name}, {} becomes exempt, so its committed keys run \
                 again when they are retried. They are kept for {}.",
                output::escaped(&route),
                duration::show(old.retention.as_secs())
            );
        }
        if namespace.makes_keys_optional_since(old) {
            eprintln!("warning: in the namespace {name}, requests without a key become exempt.");
        }
    }
}

fn limit_row(namespace: &Namespace, limit: &Limit) -> [String; 4] {
    let per = limit.per.iter().map(|name| match limit.parameters.contains(name) {
        false => name.clone(),
        true if limit.is_in_every_route(name) => format!("{name} (from the path)"),
        true => format!("{name} (from the path, but an attribute on some routes)"),
    });
    let plans = limit.plans.iter().flat_map(|plans| {
        plans.maxima.iter().map(|(plan, max)| format!("{max} for {}={plan}", plans.attribute))
    });
    [
        format!("{}.{}", namespace.name, limit.name),
        allowance(limit),
        per.collect::<Vec<_>>().join(", "),
        plans.collect::<Vec<_>>().join(", "),
    ]
}

/// Such as "1000000 tokens a month, Asia/Tokyo".
fn allowance(limit: &Limit) -> String {
    let amount = match &limit.cost {
        Some(cost) => format!("{} {cost}", limit.max),
        None => limit.max.to_string(),
    };
    let window = duration::show(limit.window.as_secs());
    let span = match (&limit.calendar, limit.algorithm) {
        (Some(calendar), _) => {
            let from = calendar.billing_day.as_ref().map(|name| format!(" from {name}"));
            let (period, zone) = (calendar.period.name(), &calendar.time_zone);
            format!("a {period}{}, {zone}", from.unwrap_or_default())
        }
        (None, Algorithm::Concurrent) => "at once".to_owned(),
        (None, Algorithm::Sliding) => format!("in any {window}"),
        (None, Algorithm::Bucket { burst }) => {
            format!("per {window}, in bursts of {}", burst.unwrap_or(limit.max))
        }
        (None, Algorithm::Fixed | Algorithm::Calendar) => format!("in each {window}"),
    };
    format!("{amount} {span}{}", if limit.shadow { " (shadow)" } else { "" })
}
