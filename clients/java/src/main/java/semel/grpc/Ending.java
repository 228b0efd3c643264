package semel.grpc;

import com.google.common.base.Ascii;
import com.google.protobuf.ByteString;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.ServerCall;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Objects;
import semel.v1.Header;
import semel.v1.Response;

/** How a call ends, which converts to the stored form and back. Headers and reply may be null. */
record Ending<R>(Metadata headers, R reply, Status status, Metadata trailers) {
  static <R> Ending<R> of(com.google.rpc.Status status) {
    var error = StatusProto.toStatusRuntimeException(status);
    return new Ending<>(null, null, error.getStatus(), error.getTrailers());
  }

  static <R> Ending<R> fromKept(Response kept, MethodDescriptor<?, R> method) {
    try {
      if (kept.getStatus() == 0) {
        var reply = method.parseResponse(kept.getBody().newInput());
        return new Ending<>(new Metadata(), reply, Status.OK, new Metadata());
      }
      var status = com.google.rpc.Status.parseFrom(kept.getBody()).toBuilder();
      return of(status.setCode(kept.getStatus()).build());
    } catch (IOException | StatusRuntimeException | IllegalArgumentException notInStoredForm) {
      return of(Refusal.notKept().status);
    }
  }

  Response toKeep(MethodDescriptor<?, R> method) {
    var kept = Response.newBuilder().setStatus(status.getCode().value());
    if (!status.isOk()) {
      return kept.setBody(detailed().toByteString()).build();
    }
    try (var bytes = method.streamResponse(reply)) {
      return kept.setBody(ByteString.readFrom(bytes)).build();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  /** The ledger's headers go out as trailers, since a client that has headers stops its retries. */
  void send(ServerCall<?, R> call, List<Header> fromLedger) {
    for (Header header : fromLedger) {
      String name = Ascii.toLowerCase(header.getName());
      if (name.matches("(?!grpc-|content-type$)[a-z0-9_.-]+(?<!-bin)")
          && header.getValue().matches("[ -~]*")) {
        trailers.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), header.getValue());
      }
    }
    if (headers != null) {
      call.sendHeaders(headers);
    }
    if (reply != null) {
      call.sendMessage(reply);
    }
    call.close(status, trailers);
  }

  private com.google.rpc.Status detailed() {
    var plain =
        com.google.rpc.Status.newBuilder()
            .setCode(status.getCode().value())
            .setMessage(Objects.toString(status.getDescription(), ""));
    try {
      return plain
          .addAllDetails(StatusProto.fromStatusAndTrailers(status, trailers).getDetailsList())
          .build();
    } catch (IllegalArgumentException ofAnotherStatus) {
      return plain.build();
    }
  }
}
