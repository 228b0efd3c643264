//! The methods of the API, as the transport sees them.

/// How much is lost if a call is refused. Under overload, `Starting` calls are refused first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// The call starts work, or only reads.
    Starting,
    /// The call may start work or finish it.
    Mixed,
    /// The call finishes work that was granted. If it is refused, that work may be abandoned.
    Finishing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Ledger,
    Admin,
    Envoy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    pub service: Service,
    /// Such as `semel.v1.Ledger/Reserve`.
    pub full_name: &'static str,
    /// Such as `Reserve`.
    pub name: &'static str,
    pub priority: Priority,
}

macro_rules! methods {
    ($($service:ident / $name:ident: $priority:ident,)*) => {
        [$(Method {
            service: Service::$service,
            full_name: concat!("semel.v1.", stringify!($service), "/", stringify!($name)),
            name: stringify!($name),
            priority: Priority::$priority,
        }),*]
    };
}

static METHODS: &[Method] = &methods! {
    Ledger / Reserve: Starting,
    Ledger / Commit: Finishing,
    Ledger / Admit: Starting,
    Ledger / Batch: Mixed,
    Ledger / Stream: Mixed,
    Ledger / Extend: Finishing,
    Ledger / Release: Finishing,
    Ledger / Settle: Finishing,
    Ledger / GetUsage: Starting,
    Ledger / UpdateClaims: Mixed,
    Ledger / Get: Starting,
    // Operators are needed most during an overload.
    Admin / ListRecords: Mixed,
    Admin / Resolve: Finishing,
    Admin / Redact: Finishing,
    Admin / Forget: Finishing,
    Admin / SetOverride: Finishing,
    Admin / ResetUsage: Finishing,
    Admin / ListOverrides: Mixed,
    Admin / ListClaims: Mixed,
    // Tidying up can wait.
    Admin / ListStrandedClaims: Starting,
    Admin / ClearStrandedClaims: Starting,
};

/// Envoy sends this call before work begins, and also to report what work has cost.
static SHOULD_RATE_LIMIT: Method = Method {
    service: Service::Envoy,
    full_name: "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
    name: "ShouldRateLimit",
    priority: Priority::Mixed,
};

impl Method {
    pub fn at(path: &str) -> Option<&'static Self> {
        let full_name = path.strip_prefix('/')?;
        Self::all().find(|method| method.full_name == full_name)
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        METHODS.iter().chain([&SHOULD_RATE_LIMIT])
    }

    pub fn only_reads(&self) -> bool {
        self.name.starts_with("Get") || self.name.starts_with("List")
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;
    use crate::grpc::discovery::DESCRIPTORS;

    #[test]
    fn every_method_of_the_protos_is_listed() {
        let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
        let mut count = 0;
        for file in &files {
            for service in &file.service {
                for method in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                    assert!(Method::at(&path).is_some(), "{path}");
                    count += 1;
                }
            }
        }
        assert_eq!(count, Method::all().count());
    }
}
