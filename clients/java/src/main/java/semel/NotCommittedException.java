package semel;

import semel.v1.Response;

/**
 * The work ran, but its response is not known to be saved. Another attempt has taken the key over,
 * the ledger stayed unavailable, or the calling thread was interrupted while the Commit goes on.
 */
public final class NotCommittedException extends LedgerException {
  private static final long serialVersionUID = 1;

  private final Response response;

  NotCommittedException(LedgerException cause, Response response) {
    super(cause);
    this.response = response;
  }

  /** Returns the response that the work returned. */
  public Response response() {
    return response;
  }
}
