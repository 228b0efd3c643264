package semel.servlet;

import jakarta.servlet.http.HttpServletRequest;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.Predicate;
import semel.Client;
import semel.jdbc.Receipts;

/**
 * The filter's options, checked and ready for use. The receipts may be null. The two budgets are
 * apart, so that no client can take the room that finished work needs.
 */
record Settings(
    Client client,
    Predicate<HttpServletRequest> only,
    String namespace,
    Sources key,
    Function<ReadRequest, String> scope,
    Map<String, Function<ReadRequest, String>> attributes,
    Map<String, Function<ReadRequest, String>> costs,
    Proxies proxies,
    boolean allowsAmbiguousPaths,
    Endings endings,
    List<String> passWhenDown,
    Cors cors,
    Wording wording,
    int maxBodyBytes,
    Duration clientTimeout,
    Receipts receipts,
    Budget clientBudget,
    Semaphore responseBudget) {
  boolean hasCosts() {
    return !costs.isEmpty();
  }
}
