package semel;

import io.grpc.Channel;
import io.grpc.Metadata;
import java.time.Duration;
import java.util.Set;

/**
 * Decides when one replica has a stream. No call waits for a stream to open: while there is no open
 * stream, calls are unary.
 */
final class Streams {
  /** A stream repays its cost only under load, so it opens once a second has seen so many calls. */
  private static final int BUSY_CALLS = 16;

  /** How long calls stay unary after a stream failed to open, as it does on version 0.1.0. */
  private static final Duration REFUSED_PAUSE = Duration.ofSeconds(5);

  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  private final Channel channel;
  private final Runnable onAnswer;
  private volatile Stream current;
  private Moment pauseEnds = Moment.now();
  private Moment countEnds = Moment.now();
  private int calls;

  Streams(Channel channel, Runnable onAnswer) {
    this.channel = channel;
    this.onAnswer = onAnswer;
  }

  /** Returns the newest stream, or null. A busy client starts to open one here if it has none. */
  Stream forCall(Metadata headers) {
    var stream = current;
    if (stream != null && !stream.isClosed()) {
      return stream;
    }
    var next = replaceIfBusy(stream);
    if (next != null) {
      // A client's token never changes, so any call's token will do. Its trace is left out.
      var credential = new Metadata();
      credential.merge(headers, Set.of(AUTHORIZATION));
      next.open(channel, credential);
    }
    return null;
  }

  private synchronized Stream replaceIfBusy(Stream closed) {
    if (current != closed) {
      return null;
    }
    if (countEnds.hasPassed()) {
      countEnds = Moment.now().plus(Duration.ofSeconds(1));
      calls = 0;
    }
    calls++;
    boolean wasRefused = closed != null && !closed.hasOpened();
    if (calls < BUSY_CALLS || (wasRefused && !pauseEnds.hasPassed())) {
      return null;
    }
    calls = 0;
    pauseEnds = Moment.now().plus(REFUSED_PAUSE);
    current = new Stream(onAnswer);
    return current;
  }
}
