//! Admin's listings. They change nothing, so they read the store directly.

use bytes::Bytes;
use foldhash::HashSet;
use prost::Message;
use tokio::time::timeout_at;

use super::{
    Context, Engine,
    scan::{MIN_PAGE, Scan},
};
use crate::{
    ledger::{self, ClaimsListing, Error, Finding, RecordsListing, Stranded, most_read},
    memory::Room,
    proto,
    store::{Entry, MAX_STEPS, Read, Step, StepResult},
};

/// A page of this size is well within the 4 MiB of a gRPC message.
const MAX_PAGE_BYTES: usize = 2 << 20;
/// How many records or counters a filtered listing looks at for one page.
const MAX_EXAMINED: usize = 1000;

impl Engine {
    pub async fn list_records(
        &self,
        request: proto::ListRecordsRequest,
        context: &Context,
    ) -> Result<proto::ListRecordsResponse, Error> {
        let listing = RecordsListing::new(&self.namespaces(), &request)?;
        let size = ledger::page_size(request.page_size)?;
        let mut scan = Scan::resume(listing.prefix.clone(), &request.page_token)?;
        let examined = if listing.filters() { MAX_EXAMINED } else { size };
        let (entries, _room) =
            self.read_page(listing.prefix.clone(), &mut scan, examined, context).await?;

        let keyring = self.shared.keyring();
        let listed = entries
            .iter()
            .map(|entry| listing.read(&keyring, entry))
            .collect::<Result<Vec<_>, _>>()?;
        let markers = listed.iter().flat_map(|record| record.markers()).collect();
        let alive = within(context, self.existing(markers)).await?;
        let records = listed.iter().map(|record| {
            Ok(listing.describe(record, record.markers().any(|marker| alive.contains(&marker))))
        });
        let records = fill(&mut scan, &entries, records, size)?;
        Ok(proto::ListRecordsResponse { records, next_page_token: scan.token() })
    }

    pub async fn list_overrides(
        &self,
        request: proto::ListOverridesRequest,
        context: &Context,
    ) -> Result<proto::ListOverridesResponse, Error> {
        let (namespace, _) = self.namespaces().named(&request.namespace)?;
        let size = ledger::page_size(request.page_size)?;
        let mut scan = Scan::resume(namespace.overrides(), &request.page_token)?;
        let (entries, _room) =
            self.read_page(namespace.overrides(), &mut scan, size, context).await?;
        let (keyring, now) = (self.shared.keyring(), (self.shared.clock)());
        let overrides = entries.iter().map(|entry| ledger::listed_override(&keyring, entry, now));
        let overrides = fill(&mut scan, &entries, overrides, size)?;
        Ok(proto::ListOverridesResponse { overrides, next_page_token: scan.token() })
    }

    pub async fn list_claims(
        &self,
        request: proto::ListClaimsRequest,
        context: &Context,
    ) -> Result<proto::ListClaimsResponse, Error> {
        let listing = ClaimsListing::new(&self.namespaces(), &request)?;
        let size = ledger::page_size(request.page_size)?;
        let mut scan = Scan::resume(listing.prefix(), &request.page_token)?;
        let (usage, now) = self.run(listing.clone(), context).await?;
        let (entries, _room) = self.read_page(listing.prefix(), &mut scan, size, context).await?;
        let keyring = self.shared.keyring();
        let claims = entries.iter().map(|entry| listing.claim(&keyring, entry, now));
        let claims = fill(&mut scan, &entries, claims, size)?;
        Ok(proto::ListClaimsResponse { claims, usage: Some(usage), next_page_token: scan.token() })
    }

    pub async fn list_stranded_claims(
        &self,
        request: proto::ListStrandedClaimsRequest,
        context: &Context,
    ) -> Result<proto::ListStrandedClaimsResponse, Error> {
        let proto::ListStrandedClaimsRequest { namespace, quota, subject, .. } = &request;
        let stranded = Stranded::new(&self.namespaces(), namespace, quota, subject)?;
        let size = ledger::page_size(request.page_size)?;
        let mut scan = Scan::resume(stranded.prefix(), &request.page_token)?;
        let (entries, _room) =
            self.read_page(stranded.prefix(), &mut scan, MAX_EXAMINED, context).await?;

        let keyring = self.shared.keyring();
        let mut page = proto::ListStrandedClaimsResponse::default();
        for entry in &entries {
            match stranded.examine(&keyring, entry) {
                Finding::Stranded(_) if page.subjects.len() == size => {
                    scan.rewind(entry.key.clone());
                    break;
                }
                Finding::Stranded(subject) => page.subjects.push(subject),
                Finding::Unidentified => page.unidentified += 1,
                Finding::Unreadable => page.unreadable += 1,
                Finding::Nothing => {}
            }
        }
        page.next_page_token = scan.token();
        Ok(page)
    }

    /// Reads about `size` entries under `prefix`, or fewer if they are large. A store cannot limit
    /// a read in bytes, so this takes room for the largest entries that one read could find.
    async fn read_page(
        &self,
        prefix: Bytes,
        scan: &mut Scan,
        size: usize,
        context: &Context,
    ) -> Result<(Vec<Entry>, Room), Error> {
        let most_bytes = MAX_PAGE_BYTES + most_read(&[Read::prefix(prefix, MIN_PAGE)]);
        within(context, async {
            let mut room = self.shared.budgets.listings.wait_for(most_bytes).await;
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while entries.len() < size && bytes < MAX_PAGE_BYTES && !scan.is_done() {
                let more = scan.page(&*self.shared.store, MIN_PAGE, false).await?;
                bytes += more.iter().map(|entry| entry.value.len()).sum::<usize>();
                entries.extend(more);
            }
            room.wait_to_resize(bytes.min(most_bytes)).await;
            Ok((entries, room))
        })
        .await
    }

    async fn existing(&self, keys: HashSet<Bytes>) -> Result<HashSet<Bytes>, Error> {
        let steps =
            keys.into_iter().map(|key| Step { reads: vec![Read::Key(key)], ..Step::default() });
        let mut existing = HashSet::default();
        for steps in steps.collect::<Vec<_>>().chunks(MAX_STEPS) {
            for outcome in self.shared.store.apply(steps).await? {
                if let StepResult::Read(found) = outcome {
                    existing.extend(found.into_iter().flatten().map(|entry| entry.key));
                }
            }
        }
        Ok(existing)
    }
}

async fn within<T>(
    context: &Context,
    read: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout_at(context.store_deadline(), read).await.unwrap_or(Err(Error::StoreUnavailable))
}

/// Fills a page with the entries' items. If some items do not fit, the next page starts with the
/// first of them.
fn fill<M: Message>(
    scan: &mut Scan,
    entries: &[Entry],
    items: impl Iterator<Item = Result<Option<M>, Error>>,
    size: usize,
) -> Result<Vec<M>, Error> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (entry, item) in entries.iter().zip(items) {
        let Some(item) = item? else { continue };
        if page.len() == size || bytes > MAX_PAGE_BYTES {
            scan.rewind(entry.key.clone());
            break;
        }
        bytes += item.encoded_len();
        page.push(item);
    }
    Ok(page)
}
