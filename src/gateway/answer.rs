//! A response on its way to the client, and the last changes to its headers.

use http::{HeaderName, header::CONTENT_TYPE};

use super::{Response, cors::Page, headers::FOR_SEMEL};

pub struct Answer {
    /// The label under which the request is counted.
    pub outcome: &'static str,
    pub response: Response,
    pub author: Author,
}

/// Who wrote a response, which decides what a page may read of it.
pub enum Author {
    /// The API has just answered, and says itself who may read that.
    Api,
    /// The auth service turned the request away.
    AuthService,
    /// The gateway or the ledger refused the request.
    Semel,
    /// The API answered an earlier request. The policy names the header that marks the replay.
    Replay { marker: Option<HeaderName> },
}

impl Answer {
    pub fn into_response(mut self, page: Option<Page>) -> Response {
        let headers = self.response.headers_mut();
        for name in FOR_SEMEL {
            headers.remove(name);
        }
        if let Some(page) = page {
            let exposed: Vec<_> = match &self.author {
                Author::Api | Author::AuthService => Vec::new(),
                Author::Semel => {
                    headers.keys().filter(|it| **it != CONTENT_TYPE).cloned().collect()
                }
                Author::Replay { marker } => marker.iter().cloned().collect(),
            };
            if !matches!(self.author, Author::Api) {
                page.allow(headers);
            }
            page.expose(headers, &exposed);
        }
        self.response
    }
}
