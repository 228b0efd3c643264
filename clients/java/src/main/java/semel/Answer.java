package semel;

import java.util.List;
import java.util.Optional;
import semel.v1.Outcome;
import semel.v1.Refusal;
import semel.v1.Response;
import semel.v1.Usage;

/**
 * What a request came to.
 *
 * @param outcome ACQUIRED or EXEMPT when the work ran in this call
 * @param response what to send to the end user whatever the outcome, with the RateLimit headers
 * @param refusal why the request was turned away, if it was
 * @param usage where the limits and quotas that apply stand
 */
public record Answer(
    Outcome outcome, Response response, Optional<Refusal> refusal, List<Usage> usage) {}
