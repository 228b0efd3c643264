package semel;

import com.google.common.hash.Hashing;
import com.google.protobuf.ByteString;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import semel.v1.AdmitResponse;
import semel.v1.Outcome;
import semel.v1.ReserveRequest;
import semel.v1.ReserveResponse;
import semel.v1.Response;

/** What the client changes in the messages that it sends and gets. */
final class Messages {
  /** A 4 MiB Reserve has this much room beside its other fields. Every edge uses the same. */
  private static final int MAX_SENT_BODY_BYTES = (4 << 20) - (128 << 10);

  private Messages() {}

  static ReserveRequest withNewAttemptId(ReserveRequest request) {
    return request.toBuilder().setAttemptId(UUID.randomUUID().toString()).build();
  }

  /** Replaces a body that is too large to send by its digest. */
  static ReserveRequest fitToSend(ReserveRequest request) {
    var body = request.getPayload().getBody();
    if (body.size() <= MAX_SENT_BODY_BYTES) {
      return request;
    }
    byte[] digest = Hashing.sha256().hashBytes(body.asReadOnlyByteBuffer()).asBytes();
    var payload = request.getPayload().toBuilder().setDigest(ByteString.copyFrom(digest));
    return request.toBuilder().setPayload(payload).build();
  }

  /** Drops what the ledger would not keep, and what could make a Commit too large to accept. */
  static Response fitToSend(Response response) {
    var fitted =
        response.getBody().size() > Client.MAX_RESPONSE_BYTES
            ? response.toBuilder().clearBody().setBodyOmitted(true).build()
            : response;
    return fitted.getSerializedSize() > 3 * Client.MAX_RESPONSE_BYTES
        ? Response.newBuilder().setStatus(response.getStatus()).setBodyOmitted(true).build()
        : fitted;
  }

  /** Returns the true costs of work that never began. */
  static Map<String, Long> nothingSpent(Map<String, Long> estimates) {
    return estimates.keySet().stream().collect(Collectors.toMap(name -> name, name -> 0L));
  }

  /** Admitted work runs as exempt work does, so both go through the same code. */
  static ReserveResponse asReserve(AdmitResponse admit) {
    var reply =
        ReserveResponse.newBuilder()
            .addAllHeaders(admit.getHeadersList())
            .addAllUsage(admit.getUsageList())
            .setTicket(admit.getTicket());
    if (admit.hasHold()) {
      reply.setHold(admit.getHold());
    }
    if (admit.getAdmitted()) {
      return reply.setOutcome(Outcome.OUTCOME_EXEMPT).build();
    }
    return reply
        .setOutcome(Outcome.OUTCOME_RATE_LIMITED)
        .setResponse(admit.getResponse())
        .setRefusal(admit.getRefusal())
        .build();
  }
}
