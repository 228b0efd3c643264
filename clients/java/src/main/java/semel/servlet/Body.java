package semel.servlet;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.google.protobuf.ByteString;
import jakarta.servlet.http.HttpServletRequest;
import java.io.IOException;
import java.io.InputStream;
import java.io.SequenceInputStream;
import java.net.SocketTimeoutException;
import java.util.Optional;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;

/** A request's body, of which no more is read than is needed. */
final class Body implements AutoCloseable {
  /** A body that is still blank after this much is taken for JSON. */
  private static final int MAX_LEADING_BYTES = 1024;

  private static final int CHUNK_BYTES = 16 << 10;

  private final HttpServletRequest request;
  private final String query;
  private final Settings settings;
  private final Budget.Room room;
  private InputStream source;
  private int size;
  private boolean hasEnded;
  private boolean isFromParameters;

  Body(HttpServletRequest request, String query, Settings settings) {
    this.request = request;
    this.query = query;
    this.settings = settings;
    room = settings.clientBudget().newRoom();
  }

  /** Returns whether the container's own stream has lost bytes to this class. */
  boolean isTouched() {
    return source != null;
  }

  /** Returns whether the container had made parameters of the body before the filter ran. */
  boolean isFromParameters() {
    return isFromParameters;
  }

  /** Returns the whole body, unless it is over the limit. */
  Optional<ByteString> withinLimit() {
    readUntil(() -> false);
    return size > settings.maxBodyBytes() ? Optional.empty() : Optional.of(read());
  }

  ByteString whole() {
    return withinLimit().orElseThrow(this::tooLarge);
  }

  Refusal tooLarge() {
    return Refusal.bodyTooLarge("the limit of " + settings.maxBodyBytes() + " bytes");
  }

  /** Content-Type is not asked, as many applications parse a body whatever that header says. */
  boolean mayBeJson() {
    readUntil(() -> size >= MAX_LEADING_BYTES || (size >= 3 && !start().isEmpty()));
    return start().isEmpty() || start().startsWith("{") || start().startsWith("[");
  }

  /** Returns what was read here, and then the rest. */
  InputStream again() {
    var start =
        room.use().orElseThrow(() -> new IllegalStateException("the request is over")).newInput();
    return hasEnded ? start : new SequenceInputStream(start, source);
  }

  @Override
  public void close() {
    room.close();
  }

  /** Returns the body's first bytes after a byte-order mark and white space. */
  private String start() {
    String start = read().substring(0, Math.min(size, MAX_LEADING_BYTES)).toString(ISO_8859_1);
    return start.replaceFirst("^(\\xef\\xbb\\xbf)?\\s*", "");
  }

  private ByteString read() {
    return room.use().orElseThrow(Refusal::overloaded);
  }

  /** A blocked read cannot be broken off, so only the container's own timeout ends a silence. */
  private void readUntil(BooleanSupplier isEnough) {
    long start = System.nanoTime();
    byte[] chunk = new byte[CHUNK_BYTES];
    try {
      while (!hasEnded && size <= settings.maxBodyBytes() && !isEnough.getAsBoolean()) {
        readOn(chunk);
        if (!hasEnded && System.nanoTime() - start > settings.clientTimeout().toNanos()) {
          throw Refusal.clientTimeout();
        }
      }
    } catch (IOException failure) {
      boolean isTimeout =
          failure instanceof SocketTimeoutException
              || failure.getCause() instanceof SocketTimeoutException
              || failure.getCause() instanceof TimeoutException;
      throw isTimeout ? Refusal.clientTimeout() : Refusal.badRequest("The body was cut short.");
    } finally {
      room.finish();
    }
  }

  private void readOn(byte[] chunk) throws IOException {
    if (source == null) {
      source = ParsedBodies.open(request);
    }
    int count =
        source.read(chunk, 0, (int) Math.min(chunk.length, settings.maxBodyBytes() + 1L - size));
    if (count >= 0) {
      if (!room.append(ByteString.copyFrom(chunk, 0, count))) {
        throw Refusal.overloaded();
      }
      size += count;
    } else if (size > 0) {
      hasEnded = true;
    } else if (!isFromParameters && ParsedBodies.isForm(request)) {
      isFromParameters = true;
      source = ParsedBodies.form(request, query);
    } else if (request.getContentLengthLong() > 0) {
      // Different requests would all look alike, and get each other's responses.
      throw new IllegalStateException(
          "an earlier filter has read the body: put SemelFilter before it");
    } else {
      hasEnded = true;
    }
  }
}
