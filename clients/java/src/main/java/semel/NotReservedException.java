package semel;

/** The key could not be reserved, or the request could not be admitted. The work did not run. */
public final class NotReservedException extends LedgerException {
  private static final long serialVersionUID = 1;

  NotReservedException(LedgerException cause) {
    super(cause);
  }
}
