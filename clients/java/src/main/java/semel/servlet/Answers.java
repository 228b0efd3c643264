package semel.servlet;

import com.google.protobuf.ByteString;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import semel.v1.Response;

/** Sends one request the answers that the application has no part in: replays and refusals. */
record Answers(Settings settings, String method, Headers request, HttpServletResponse response) {
  private static final Logger LOG = LoggerFactory.getLogger(Answers.class);

  /**
   * An answer this small is part of what a connection costs. A larger one is sent in such parts.
   */
  private static final int PART_BYTES = 16 << 10;

  void refuse(Refusal refusal) throws IOException {
    refuse(settings.wording().render(refusal));
  }

  void refuse(Reply refusal) throws IOException {
    var framed = refusal.framedFor(method);
    sendHead(framed, refusal.headers().names());
    framed.body().writeTo(response.getOutputStream());
  }

  /** A client that is too slow to read a large replay has it cut off, and can ask again. */
  void replay(Response kept) throws IOException {
    long start = System.nanoTime();
    try (var room = settings.clientBudget().newRoom()) {
      int size = begin(kept, room);
      for (int sent = 0; sent < size; sent += PART_BYTES) {
        int from = sent;
        // The part is a copy, so that a write that is blocked does not keep an evicted body.
        var part =
            room.use()
                .map(body -> body.substring(from, Math.min(from + PART_BYTES, size)))
                .map(ByteString::toByteArray);
        if (part.isEmpty() || System.nanoTime() - start > settings.clientTimeout().toNanos()) {
          LOG.warn("A replay was cut off, since its client did not read it");
          throw new IOException("the replay was cut off");
        }
        response.getOutputStream().write(part.get());
      }
    }
  }

  /** Sends a small replay whole. For a large one, returns the size of the body in the room. */
  private int begin(Response kept, Budget.Room room) throws IOException {
    var replay =
        Codings.negotiate(request, Reply.fromKept(kept), settings.clientBudget().size)
            .framedFor(method);
    boolean isLarge = replay.body().size() > PART_BYTES;
    if (isLarge && !room.append(replay.body())) {
      throw Refusal.overloaded();
    }
    // The ledger puts the policy's replay marker last.
    var lines = kept.getHeadersList();
    sendHead(
        replay, Reply.sendable(lines.subList(Math.max(lines.size() - 1, 0), lines.size())).names());
    if (!isLarge) {
      replay.body().writeTo(response.getOutputStream());
    }
    return isLarge ? replay.body().size() : 0;
  }

  /** A header replaces one of its name from an earlier filter, except for Vary, which adds up. */
  private void sendHead(Reply reply, List<String> exposed) {
    response.setStatus(reply.status());
    var seen = new HashSet<>(Set.of("vary"));
    for (var line : settings.cors().allowing(request, reply.headers(), exposed).lines()) {
      if (seen.add(line.getName())) {
        response.setHeader(line.getName(), line.getValue());
      } else {
        response.addHeader(line.getName(), line.getValue());
      }
    }
  }
}
