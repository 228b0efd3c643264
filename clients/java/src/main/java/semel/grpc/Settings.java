package semel.grpc;

import com.google.common.hash.Hashing;
import io.grpc.Status;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import semel.Client;
import semel.grpc.SemelInterceptor.Call;
import semel.v1.Key;
import semel.v1.Payload;
import semel.v1.ReserveRequest;

/** The interceptor's options, and what they make of a call. */
record Settings(
    Client client,
    String namespace,
    Function<Call, String> key,
    Function<Call, String> scope,
    Map<String, Function<Call, String>> attributes,
    Map<String, Function<Call, String>> costs,
    Set<Status.Code> freeCodes,
    Set<Status.Code> abandonCodes,
    Set<String> passWhenDown) {
  /** The longest scope or attribute that the ledger takes. */
  private static final int MAX_VALUE_BYTES = 512;

  ReserveRequest describe(Call call) {
    var named =
        Key.newBuilder()
            .setNamespace(namespace)
            .setValue(key.apply(call))
            .setScope(fit(scope.apply(call)))
            .setMethod("POST")
            .setPath(call.method());
    if (named.getScope().isEmpty()) {
      throw Refusal.noScope();
    }
    var reserve = ReserveRequest.newBuilder().setKey(named);
    attributes.forEach(
        (name, source) -> {
          String value = fit(source.apply(call));
          if (!value.isEmpty()) {
            reserve.putAttributes(name, value);
          }
        });
    costs.forEach(
        (name, source) -> {
          String estimate = source.apply(call);
          if (!estimate.isEmpty()) {
            reserve.putCosts(name, count(name, estimate));
          }
        });
    if (!named.getValue().isEmpty()) {
      var digest = Fingerprint.of(call.request());
      reserve.setPayload(
          Payload.newBuilder().setContentType("application/grpc+proto").setDigest(digest));
    }
    return reserve.build();
  }

  private static long count(String name, String text) {
    if (!text.matches("[0-9]{1,20}") || new BigInteger(text).bitLength() > Long.SIZE) {
      throw Refusal.badRequest("The estimate of " + name + " must be a whole number below 2^64.");
    }
    return Long.parseUnsignedLong(text);
  }

  private static String fit(String found) {
    byte[] value = Objects.toString(found, "").getBytes(StandardCharsets.UTF_8);
    return value.length <= MAX_VALUE_BYTES
        ? Objects.toString(found, "")
        : "sha256:" + Hashing.sha256().hashBytes(value);
  }
}
